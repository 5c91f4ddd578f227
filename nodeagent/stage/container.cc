#include "nodeagent/stage/container.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <memory>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/config/yaml.h"
#include "common/net/address.h"
#include "filetree/saves/job_dirs.h"
#include "nodeagent/stage/container_devices.h"

namespace muster::stage {
namespace {

using Args = std::vector<std::string>;

constexpr const char* kSearchPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
constexpr const char* kPulling = "pulling the image";
constexpr const char* kLoading = "loading the image";

std::string RegistryOf(const std::string& image) {
  const std::string first = image.substr(0, image.find('/'));
  const bool is_host =
      first.size() < image.size() && (first == "localhost" || first.find_first_of(".:") != std::string::npos);
  return is_host ? first : "";
}

// Tags of one repository share their layers.
std::string RepositoryOf(std::string image) {
  image.resize(std::min(image.find('@'), image.size()));
  return image.substr(0, image.find(':', image.rfind('/') + 1));
}

bool IsOnLoopback(const std::string& registry) {
  const auto address = net::ParseHostPort(registry);
  return address.ok() && (address->host == "localhost" || address->host == "::1" ||
                          (address->host.starts_with("127.") && net::IsIpAddress(address->host)));
}

// Podman reads it as a line of CSV.
std::string MountOption(const pb::Mount& mount) {
  const auto field = [](const std::string& text) {
    return text.find_first_of(",\"\n") == std::string::npos ? text
                                                            : "\"" + Join(Split(text, '"'), "\"\"") + "\"";
  };
  return Format("--mount=type=bind,{},{}{}", field("src=" + mount.source()), field("dst=" + mount.target()),
                mount.read_only() ? ",ro=true" : "");
}

// Podman says what it did last, behind all that led there.
std::string Complaint(const StageContext::Outcome& outcome) {
  constexpr size_t kWidth = 150;
  const size_t start = outcome.err.rfind("Error: ");
  const std::string line = Join(
      Split(Trim(std::string_view(outcome.err).substr(start == std::string::npos ? 0 : start + 7)), '\n'),
      " ");
  const size_t cut = line.size() > kWidth ? line.find(": ", line.size() - kWidth) : std::string::npos;
  return cut == std::string::npos ? line : line.substr(cut + 2);
}

// Root is to do as a user does: leave no mount and make no cgroup, as the replica has its own.
Status KeepRootToItself() {
  if (unshare(CLONE_NEWNS) != 0 || mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) != 0) {
    return SystemError("cannot make a mount namespace");
  }
  MUSTER_ASSIGN(const std::string mounts, ReadFile("/proc/self/mounts", size_t{16} << 20));
  for (const std::string_view line : Split(mounts, '\n')) {
    const auto fields = Split(line, ' ');
    if (fields.size() > 2 && fields[2].starts_with("cgroup")) {
      mount(nullptr, std::string(fields[1]).c_str(), nullptr, MS_REMOUNT | MS_BIND | MS_RDONLY, nullptr);
    }
  }
  return {};
}

// Gives the archive a name without a colon, which Podman would take for the start of a tag. Podman 4 reads
// no gzip.
Status PresentArchive(const std::string& path, const std::string& name) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> archive(gzopen(path.c_str(), "rbe"), gzclose);
  if (archive == nullptr || gzdirect(archive.get()) != 0) {
    return symlink(path.c_str(), name.c_str()) == 0 ? Status() : SystemError("cannot make " + name);
  }
  MUSTER_ASSIGN(const Fd plain, Open(name, O_WRONLY | O_CREAT | O_EXCL));
  std::array<char, size_t{1} << 18> buffer;
  for (int size = 0; (size = gzread(archive.get(), buffer.data(), buffer.size())) != 0;) {
    if (size < 0) return Error{ErrorCode::kFailed, "the image's archive is damaged", "save it again"};
    MUSTER_TRY(WriteAll(plain.get(), {buffer.data(), static_cast<size_t>(size)}));
  }
  return {};
}

class Podman {
 public:
  explicit Podman(StageContext& context)
      : context_(context),
        spec_(context.prepare().container()),
        dir_(context.dir().UserDir() + "/podman" +
             (context.step_container() == 0 ? "" : std::to_string(context.step_container()))) {}

  Result<std::string> Make(pb::ExecEnvironment& exec_env) {
    if (!FindProgram("podman", kSearchPath, "/").ok()) {
      return Error{ErrorCode::kFailed, "it has no Podman", "install podman there, or --exclude the node"};
    }
    MUSTER_ASSIGN(edits_, DeviceEditsFor(context_.plan()));
    MUSTER_ASSIGN(const Args mounts, Mounts());
    if (geteuid() == 0) MUSTER_TRY(KeepRootToItself());
    const std::string key =
        spec_.image().starts_with('/') ? spec_.image() + spec_.image_tree() : RepositoryOf(spec_.image());
    MUSTER_ASSIGN(const std::string entry, context_.HoldCache("image-" + trees::NameOf(key).substr(0, 24)));
    MUSTER_ASSIGN(const Fd lock,
                  context_.LockCache(entry, spec_.image().starts_with('/') ? kLoading : kPulling));
    MUSTER_TRY(Configure("pull", entry + "/store", ""));
    MUSTER_ASSIGN(std::string image, spec_.image().starts_with('/') ? Load(entry) : Pull());
    MUSTER_TRY(Inspect(image, exec_env));
    MUSTER_TRY(Configure("own", dir_ + "/own/store", entry + "/store"));
    MUSTER_TRY(Create(image, mounts, exec_env));
    return image;
  }

 private:
  // Nothing is shared with the user's own Podman, whose state a reboot or a logout would disturb.
  Status Configure(const std::string& name, const std::string& store, const std::string& images) {
    const std::string base = Resolve(dir_, name);
    for (const std::string& dir : {base, dir_ + "/run", dir_ + "/hooks"}) MUSTER_TRY(MakeDirs(dir));
    const auto below = [&](const char* leaf) { return YamlQuote(base + leaf); };
    // crun does not work beside cgroups of version 1.
    const bool has_runc = FindProgram("runc", kSearchPath, "/").ok();
    uses_runc_ = has_runc && (!Exists("/sys/fs/cgroup/cgroup.controllers") ||
                              !FindProgram("crun", kSearchPath, "/").ok());
    MUSTER_TRY(WriteFile(
        base + "/containers.conf",
        Format("[containers]\ndefault_ulimits = []\ndefault_sysctls = []\nlabel = false\nkeyring = false\n"
               "[engine]\nruntime = \"{}\"\ncgroup_manager = \"cgroupfs\"\nevents_logger = "
               "\"none\"\nlock_type = \"file\"\n"
               "static_dir = {}\ntmp_dir = {}\nvolume_path = {}\nhooks_dir = "
               "[{}]\n[network]\nnetwork_config_dir = {}\n",
               uses_runc_ ? "runc" : "crun", below("/db"), below("/tmp"), below("/volumes"),
               YamlQuote(dir_ + "/hooks"), below("/networks"))));
    // A user without subordinate ids owns all of the image's files.
    MUSTER_TRY(WriteFile(
        base + "/storage.conf",
        Format(
            "[storage]\ndriver = \"overlay\"\ngraphroot = {0}\nrootless_storage_path = {0}\nrunroot = {1}\n"
            "[storage.options]\nadditionalimagestores = "
            "[{2}]\n[storage.options.overlay]\nignore_chown_errors = \"true\"\n",
            YamlQuote(store), below("/run"), images.empty() ? "" : YamlQuote(images))));
    environment_ = {{"PATH", kSearchPath},
                    {"HOME", context_.plan().login_env().at("HOME")},
                    {"XDG_RUNTIME_DIR", dir_ + "/run"},
                    {"XDG_DATA_HOME", dir_},
                    // Or it would find the user's session bus, move there, and die at a logout.
                    {"DBUS_SESSION_BUS_ADDRESS", "unix:path=/dev/null/none"},
                    {"TMPDIR", dir_},
                    {"CONTAINERS_CONF", base + "/containers.conf"},
                    {"CONTAINERS_STORAGE_CONF", base + "/storage.conf"},
                    {supervisor::kDirVariable, context_.dir().path()}};
    if (access(environment_["HOME"].c_str(), W_OK) != 0) environment_["HOME"] = dir_;
    environment_.insert(context_.plan().podman_env().begin(), context_.plan().podman_env().end());
    if (geteuid() == 0) {
      // Podman is to act as it does for a user. From 4.8 it does so only if it is told of another uid than 0.
      environment_.insert({{"_CONTAINERS_USERNS_CONFIGURED", "done"},
                           {"_CONTAINERS_ROOTLESS_UID", "65534"},
                           {"_CONTAINERS_ROOTLESS_GID", "65534"}});
    }
    return {};
  }

  Result<StageContext::Outcome> Run(Args args, const std::string& activity = "") {
    const auto layers = [](std::string_view output) {
      const auto count = std::ranges::count_if(
          Split(output, '\n'), [](std::string_view line) { return line.starts_with("Copying blob"); });
      return count == 0 ? "" : Count(count, "layer") + " begun";
    };
    // The replica has its cgroup already.
    args.insert(args.begin(),
                uses_runc_ ? "--runtime-flag=rootless=true" : "--runtime-flag=cgroup-manager=disabled");
    args.insert(args.begin(), "podman");
    return context_.Run({args, environment_, nullptr, activity, layers}, false);
  }

  // Returns its output.
  Result<std::string> Expect(const Result<StageContext::Outcome>& outcome, const std::string& what,
                             const std::string& hint = "") {
    MUSTER_TRY(outcome);
    if (outcome->exit_code == 0) return std::string(Trim(outcome->out));
    context_.KeepFailure(*outcome);
    return Error{ErrorCode::kFailed, Format("cannot {}: {}", what, Complaint(*outcome)), hint};
  }

  Result<std::string> Pull() {
    std::string registry = RegistryOf(spec_.image());
    const std::string image = (registry.empty() ? "docker.io/" : "") + spec_.image();
    if (registry.empty()) registry = "docker.io";
    Args args = {"pull", "docker://" + image};
    if (IsOnLoopback(registry)) args.emplace_back("--tls-verify=false");
    if (!spec_.registry_auth().empty()) {
      const std::string secret(Trim(context_.prepare().secrets().at(spec_.registry_auth())));
      const std::string login =
          Format(R"({{"auths": {{{}: {{"auth": "{}"}}}}}})", YamlQuote(registry), Base64(secret));
      MUSTER_TRY(WriteFile(dir_ + "/auth.json", secret.starts_with('{') ? secret : login));
      args.push_back("--authfile=" + dir_ + "/auth.json");
    }
    const auto ran = Run(args, kPulling);
    unlink((dir_ + "/auth.json").c_str());
    MUSTER_ASSIGN(const StageContext::Outcome pulled, ran);
    // While the registry is out of reach, what the node has will do.
    if (pulled.exit_code != 0 && pulled.err.find("pinging container registry") != std::string::npos) {
      MUSTER_ASSIGN(const StageContext::Outcome cached, Run({"image", "inspect", "--format={{.Id}}", image}));
      if (cached.exit_code == 0) return std::string(Trim(cached.out));
    }
    MUSTER_ASSIGN(const std::string out,
                  Expect(pulled, "pull " + Quoted(image), "check the name, and --registry-auth"));
    return LastLine(out);
  }

  Result<std::string> Load(const std::string& entry) {
    std::string path = spec_.image();
    struct stat status{};
    if (spec_.image_tree().empty() && stat(path.c_str(), &status) != 0) {
      return Error{ErrorCode::kFailed, SystemError("cannot read the image " + Quoted(path)).message,
                   "check the path"};
    }
    const std::string mark =
        Format("{}/loaded-{}-{}.{}", entry, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    if (const auto id = ReadFile(mark, 1024); id.ok()) return *id;
    if (!spec_.image_tree().empty()) {
      MUSTER_TRY(context_.Fetch(context_.ReadTree(spec_.image_tree()), dir_ + "/archive",
                                trees::Purpose::kWorkingCopy, "fetching the image"));
      path = Resolve(dir_ + "/archive", BaseName(path));
    }

    const std::string link = dir_ + "/image.tar";
    context_.ShowProgress(kLoading);
    MUSTER_TRY(PresentArchive(path, link));
    MUSTER_ASSIGN(StageContext::Outcome loaded, Run({"pull", "docker-archive:" + link}, kLoading));
    if (loaded.exit_code != 0) {
      MUSTER_ASSIGN(const StageContext::Outcome other, Run({"pull", "oci-archive:" + link}, kLoading));
      if (other.exit_code == 0) loaded = other;
    }
    MUSTER_ASSIGN(const std::string out, Expect(loaded, "load " + Quoted(spec_.image()),
                                                "make the archive with `podman save` or `docker save`"));
    MUSTER_TRY(RemoveTree(dir_ + "/archive"));
    MUSTER_TRY(RemoveTree(link));
    // Or a power cut could leave the mark without the layers.
    MUSTER_TRY(SyncFileSystem(context_.CacheDir()));
    MUSTER_TRY(ReplaceFile(mark, LastLine(out)));
    return LastLine(out);
  }

  Status Inspect(const std::string& image, pb::ExecEnvironment& exec_env) {
    MUSTER_ASSIGN(const std::string json,
                  Expect(Run({"image", "inspect", "--format={{.Digest}} {{json .Config}}", image}),
                         "inspect the image"));
    exec_env.set_image_digest(Printable(json.substr(0, json.find(' '))));
    MUSTER_ASSIGN(const YamlNode config,
                  ParseYaml(json.substr(json.find(' ') + 1), "the image's configuration"));
    for (const YamlNode& entry : config.children) {
      if (entry.key == "WorkingDir" && exec_env.work_dir().empty()) exec_env.set_work_dir(entry.scalar);
      for (const YamlNode& item : entry.children) {
        const size_t equals = item.scalar.find('=');
        if (entry.key == "Entrypoint") exec_env.add_entrypoint(item.scalar);
        if (entry.key == "Cmd") exec_env.add_default_args(item.scalar);
        if (entry.key == "Env" && equals != std::string::npos) {
          (*exec_env.mutable_image_env())[item.scalar.substr(0, equals)] = item.scalar.substr(equals + 1);
        }
      }
    }
    if (exec_env.work_dir().empty()) exec_env.set_work_dir("/");
    return {};
  }

  // The job's own directories have the same paths inside as a process would see.
  Result<Args> Mounts() const {
    const pb::Prepare& prepare = context_.prepare();
    std::map<std::string, pb::Mount> mounts;
    const auto add = [&](const std::string& source, const std::string& target) {
      mounts[target].set_source(source);
      mounts[target].set_target(target);
    };
    const bool brings_dir =
        prepare.snapshot().empty() && IsWithin(prepare.chdir(), prepare.dir()) && prepare.dir() != "/";
    for (const std::string& dir : {context_.dir().path(), context_.CacheDir(), prepare.files().dir(),
                                   brings_dir ? prepare.dir() : ""}) {
      if (!dir.empty()) add(dir, dir);
    }
    if (supervisor::HasOwnDirs(prepare) || context_.plan().seen_user_dir() == kSeenUserDir)
      add(context_.dir().UserDir() + "/.", context_.plan().seen_user_dir());
    if (!prepare.snapshot().empty())
      add(WorkspaceDir(context_.dir().UserDir()), context_.plan().seen_workspace());
    if (const std::string cli = context_.plan().programs_dir() + "/muster"; Exists(cli)) {
      add(cli, Resolve(supervisor::kContainerPrograms, "muster"));
      mounts[Resolve(supervisor::kContainerPrograms, "muster")].set_read_only(true);
    }
    for (const pb::Mount& mount : edits_.mounts) mounts[mount.target()] = mount;
    for (const pb::Mount& mount : context_.plan().site().mounts()) mounts[mount.target()] = mount;
    for (const pb::Mount& mount : spec_.mounts()) {
      mounts[mount.target()] = mount;
      // A step means a path as its job sees it. A job means the node's, if the node has that.
      const std::string own = supervisor::RealPath(context_.dir(), context_.plan(),
                                                   supervisor::SeenPath(context_.plan(), mount.source()));
      if (!mount.scratch() && (context_.step_container() != 0 || !Exists(mount.source())) && Exists(own))
        mounts[mount.target()].set_source(own);
      if (!mount.scratch()) continue;
      mounts[mount.target()].set_source(Format("{}/scratch-{}", context_.dir().UserDir(), mounts.size()));
      MUSTER_TRY(MakeDirs(mounts[mount.target()].source()));
    }
    Args args;
    for (const auto& [target, mount] : mounts) {
      if (!Exists(mount.source())) {
        return Error{ErrorCode::kFailed, SystemError("cannot mount " + Quoted(mount.source())).message,
                     "every node must have it, within your reach"};
      }
      args.push_back(MountOption(mount));
    }
    return args;
  }

  Status Create(const std::string& image, const Args& mounts, pb::ExecEnvironment& exec_env) {
    // Never run, but the runtime looks for it.
    MUSTER_TRY(WriteFile(dir_ + "/idle", "", 0700));
    const uint64_t memory_mib = supervisor::MemoryLimitMib(context_.prepare());
    const auto half_of_host = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)) >> 21;
    Args args = {"create",
                 "--name=replica",
                 "--pull=never",
                 "--network=host",
                 "--pid=host",
                 "--uts=host",
                 "--cgroupns=host",
                 "--user=0:0",
                 "--workdir=/",
                 "--log-driver=none",
                 "--image-volume=ignore",
                 "--no-healthcheck",
                 "--systemd=false",
                 "--cgroups=no-conmon",
                 "--env=NVIDIA_VISIBLE_DEVICES=void",
                 Format("--env={}={}", supervisor::kDirVariable, context_.dir().path()),
                 Format("--shm-size={}m", memory_mib > 0 ? memory_mib : half_of_host),
                 "--pidfile=" + dir_ + "/pid",
                 "--entrypoint=" + dir_ + "/idle"};
    args.insert(args.end(), mounts.begin(), mounts.end());
    for (const auto& [inside, on_host] : edits_.devices)
      args.push_back("--device=" + (inside == on_host ? inside : Format("{}:{}", on_host, inside)));
    for (const auto& [name, value] : edits_.env) {
      args.push_back(Format("--env={}={}", name, value));
      (*exec_env.mutable_image_env())[name] = value;
    }
    MUSTER_TRY(WriteHooks(edits_.hooks, dir_ + "/hooks"));
    args.push_back(image);
    MUSTER_TRY(Expect(Run(args), "make its container"));
    MUSTER_TRY(Expect(Run({"init", "replica"}), "start its container"));
    context_.KeepFailure({});
    MUSTER_ASSIGN(const std::string pid, ReadFile(dir_ + "/pid", 1024));
    exec_env.set_container_pid(static_cast<uint32_t>(ParseDigits(Trim(pid)).value_or(0)));
    return exec_env.container_pid() != 0
               ? Status()
               : Error{ErrorCode::kFailed, "Podman did not say which process is the container's"};
  }

  StageContext& context_;
  const pb::Container& spec_;
  std::string dir_;
  Environment environment_;
  agent::ContainerEdits edits_;
  bool uses_runc_ = false;
};

}  // namespace

Result<std::string> MakeContainer(StageContext& context, pb::ExecEnvironment& exec_env) {
  return Podman(context).Make(exec_env);
}

}  // namespace muster::stage

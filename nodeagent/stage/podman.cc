#include "nodeagent/stage/podman.h"

#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/config/yaml.h"

namespace muster::stage {
namespace {

constexpr const char* kSearchPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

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

}  // namespace

Podman::Podman(StageContext& context)
    : context_(context), dir_(supervisor::PodmanDir(context.dir().UserDir(), context.step_container())) {}

Result<Podman> Podman::Start(StageContext& context) {
  if (!FindProgram("podman", kSearchPath, "/").ok())
    return Error{ErrorCode::kFailed, "it has no Podman", "install podman there, or --exclude the node"};
  if (geteuid() == 0) MUSTER_TRY(KeepRootToItself());
  return Podman(context);
}

Status Podman::Configure(const std::string& name, const std::string& store, const std::string& images) {
  const std::string base = Resolve(dir_, name);
  for (const std::string& dir : {base, dir_ + "/run", dir_ + "/hooks"}) MUSTER_TRY(MakeDirs(dir));
  const auto below = [&](const char* leaf) { return YamlQuote(base + leaf); };
  // crun does not work beside cgroups of version 1.
  const bool has_runc = FindProgram("runc", kSearchPath, "/").ok();
  uses_runc_ = has_runc &&
               (!Exists("/sys/fs/cgroup/cgroup.controllers") || !FindProgram("crun", kSearchPath, "/").ok());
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
      Format("[storage]\ndriver = \"overlay\"\ngraphroot = {0}\nrootless_storage_path = {0}\nrunroot = {1}\n"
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

Result<StageContext::Outcome> Podman::Run(Args args, const std::string& activity) {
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

Result<std::string> Podman::Expect(const Result<StageContext::Outcome>& outcome, const std::string& what,
                                   const std::string& hint) {
  MUSTER_TRY(outcome);
  if (outcome->exit_code == 0) return std::string(Trim(outcome->out));
  context_.KeepFailure(*outcome);
  return Error{ErrorCode::kFailed, Format("cannot {}: {}", what, Complaint(*outcome)), hint};
}

}  // namespace muster::stage

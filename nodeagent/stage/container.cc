#include "nodeagent/stage/container.h"

#include <unistd.h>

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/config/yaml.h"
#include "filetree/saves/job_dirs.h"
#include "nodeagent/stage/container_devices.h"
#include "nodeagent/stage/data_sets.h"
#include "nodeagent/stage/image.h"

namespace muster::stage {
namespace {

// Podman reads it as a line of CSV.
std::string MountOption(const pb::Mount& mount) {
  const auto field = [](const std::string& text) {
    return text.find_first_of(",\"\n") == std::string::npos ? text
                                                            : "\"" + Join(Split(text, '"'), "\"\"") + "\"";
  };
  return Format("--mount=type=bind,{},{}{}", field("src=" + mount.source()), field("dst=" + mount.target()),
                mount.read_only() ? ",ro=true" : "");
}

class ContainerMaker {
 public:
  ContainerMaker(StageContext& context, Podman podman)
      : context_(context), podman_(std::move(podman)), dir_(podman_.dir()) {}

  Result<std::string> Make(pb::ExecEnvironment& exec_env) {
    MUSTER_ASSIGN(edits_, DeviceEditsFor(context_.plan()));
    MUSTER_ASSIGN(const Args mounts, Mounts(context_.prepare().container()));
    MUSTER_ASSIGN(const CachedImage image, FetchImage(context_, podman_));
    MUSTER_TRY(Inspect(image.id, exec_env));
    if (!image.digest.empty()) exec_env.set_image_digest(Printable(image.digest));
    MUSTER_TRY(podman_.Configure("own", dir_ + "/own/store", image.store));
    MUSTER_TRY(Create(kFirstName, {image.id}, mounts, exec_env));
    return image.id;
  }

  // After Make: one more container, which has the very same files and the mounts of `spec`.
  Status Remount(const pb::Container& spec, pb::ExecEnvironment& exec_env) {
    MUSTER_ASSIGN(const Args mounts, Mounts(spec));
    MUSTER_ASSIGN(const std::string root,
                  podman_.Expect(podman_.Run({"container", "inspect",
                                              "--format={{.GraphDriver.Data.MergedDir}}", kFirstName}),
                                 "find its container's files"));
    return Create(Format("{}{}", kFirstName, ++remounts_), {"--rootfs", root}, mounts, exec_env);
  }

 private:
  using Args = Podman::Args;
  static constexpr const char* kFirstName = "replica";

  Status Inspect(const std::string& image, pb::ExecEnvironment& exec_env) {
    MUSTER_ASSIGN(
        const std::string json,
        podman_.Expect(podman_.Run({"image", "inspect", "--format={{.Digest}} {{json .Config}}", image}),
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
  Result<Args> Mounts(const pb::Container& spec) const {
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
    MUSTER_ASSIGN(const std::vector<pb::Mount> data, DataMounts(context_));
    for (const pb::Mount& mount : data) mounts[mount.target()] = mount;
    for (const pb::Mount& mount : edits_.mounts) mounts[mount.target()] = mount;
    for (const pb::Mount& mount : context_.plan().site().mounts()) mounts[mount.target()] = mount;
    for (const pb::Mount& mount : spec.mounts()) {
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

  Status Create(const std::string& name, const Args& source, const Args& mounts,
                pb::ExecEnvironment& exec_env) {
    // Never run, but the runtime looks for it.
    MUSTER_TRY(WriteFile(dir_ + "/idle", "", 0700));
    const uint64_t memory_mib = supervisor::MemoryLimitMib(context_.prepare());
    const auto half_of_host = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)) >> 21;
    Args args = {"create",
                 "--name=" + name,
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
    for (const auto& [variable, value] : edits_.env) {
      args.push_back(Format("--env={}={}", variable, value));
      (*exec_env.mutable_image_env())[variable] = value;
    }
    MUSTER_TRY(WriteHooks(edits_.hooks, dir_ + "/hooks"));
    args.insert(args.end(), source.begin(), source.end());
    MUSTER_TRY(podman_.Expect(podman_.Run(args), "make its container"));
    MUSTER_TRY(podman_.Expect(podman_.Run({"init", name}), "start its container"));
    context_.KeepFailure({});
    MUSTER_ASSIGN(const std::string pid, ReadFile(dir_ + "/pid", 1024));
    exec_env.set_container_pid(static_cast<uint32_t>(ParseDigits(Trim(pid)).value_or(0)));
    return exec_env.container_pid() != 0
               ? Status()
               : Error{ErrorCode::kFailed, "Podman did not say which process is the container's"};
  }

  StageContext& context_;
  Podman podman_;
  std::string dir_;
  agent::ContainerEdits edits_;
  int remounts_ = 0;
};

}  // namespace

Result<std::string> MakeContainer(StageContext& context, pb::ExecEnvironment& exec_env) {
  MUSTER_ASSIGN(Podman podman, Podman::Start(context));
  return ContainerMaker(context, std::move(podman)).Make(exec_env);
}

void ServeStepContainer(StageContext& context) {
  pb::StageReport report;
  *report.mutable_ready() = supervisor::PlainExecEnvironment(context.plan());
  auto podman = Podman::Start(context);
  const auto maker = podman.ok() ? std::make_unique<ContainerMaker>(context, std::move(*podman)) : nullptr;
  const auto image = podman.ok() ? maker->Make(*report.mutable_ready()) : podman.error();
  // After a failure of the first, the supervisor sends no order.
  for (Status made = image.ok() ? Status() : image.error();;) {
    made.ok() ? context.Report(report) : context.ReportFailure(made.error());
    const pb::StageOrder order = StageContext::AwaitOrder();
    if (image.ok()) made = maker->Remount(order.remount(), *report.mutable_ready());
  }
}

}  // namespace muster::stage

#include "nodeagent/supervisor/container_layer.h"

#include <algorithm>
#include <array>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "nodeagent/contract/exec_environment.h"
#include "nodeagent/supervisor/stray_files.h"

namespace muster::supervisor {
namespace {

// What programs write there is software, settings or a cache.
bool IsNoResult(const std::string& path) {
  constexpr std::array kSystemDirs = {
      "/bin",     "/dev",           "/etc",           "/lib",       "/run",       "/sbin",    "/usr/bin",
      "/usr/lib", "/usr/local/bin", "/usr/local/lib", "/usr/share", "/var/cache", "/var/lib", "/var/log"};
  const std::string name = BaseName(path);
  const bool is_in_home = DirName(path) == "/root" || DirName(DirName(path)) == "/home";
  return (is_in_home && name.starts_with('.')) || name == ".cache" || name == "__pycache__" ||
         name == "site-packages" || std::ranges::count(kSystemDirs, path) != 0;
}

// The clock by which the kernel stamps files.
int64_t FileClockNanos() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return NanosOf(now);
}

}  // namespace

ContainerLayer::ContainerLayer(const ReplicaDir& dir, const JobUser& job_user, const pb::SupervisorPlan& plan,
                               const pb::ExecEnvironment& exec_env, uint32_t step_container)
    : node_(plan.prepare().placement().node()),
      kept_dir_(Format("{}/container-{}-{}-{}{}", plan.node_env().at("MUSTER_CACHE_DIR"),
                       plan.prepare().id().job(), plan.prepare().id().attempt(),
                       plan.prepare().id().position(),
                       step_container == 0 ? "" : Format(".{}", step_container))),
      since_ns_(FileClockNanos()),
      image_names_{"home", "mnt", "opt", "root", "srv", "tmp", "usr", "var"} {
  if (step_container == 0 && SavesFiles(plan.prepare()) && WorksInImage(plan.prepare()))
    saved_dir_ = Normalize(exec_env.work_dir());
  const std::vector<std::string> at_top = NamesIn(Format("/proc/{}/root", exec_env.container_pid()));
  (void)job_user.AsUser([&] {
    const std::string layers = PodmanDir(dir.UserDir(), step_container) + "/own/store/overlay";
    for (const std::string& layer : NamesIn(layers)) {
      if (const std::string diff = Format("{}/{}/diff", layers, layer); IsDirectory(diff)) changes_ = diff;
    }
    for (const std::string& name : at_top) {
      if (!Exists(Resolve(changes_, name))) image_names_.insert(name);
    }
    return Status();
  });
}

bool ContainerLayer::IsSaved(const std::string& path) const {
  return saved_dir_ == "/" ? DirName(path) == "/" && !image_names_.contains(BaseName(path))
                           : path == saved_dir_;
}

std::string ContainerLayer::Keep(const JobUser& job_user, bool now) const {
  std::string note;
  (void)job_user.AsUser([&] {
    const auto is_passed_over = [&](const std::string& path) { return IsNoResult(path) || IsSaved(path); };
    if (const std::string file = FirstStrayFile(changes_, since_ns_, is_passed_over); !file.empty()) {
      note = Format("files that the job wrote elsewhere in its container, such as {}, {}", Quoted(file),
                    KeepStrayFiles(changes_, kept_dir_, node_, now));
    }
    return Status();
  });
  return note;
}

}  // namespace muster::supervisor

#include "nodeagent/supervisor/container_layer.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "nodeagent/contract/exec_environment.h"

namespace muster::supervisor {
namespace {

// What programs write there is software, settings or a cache.
bool IsNoResult(const std::string& path) {
  constexpr std::array kSystemDirs = {
      "/bin",     "/dev",           "/etc",           "/lib",       "/run",       "/sbin",    "/usr/bin",
      "/usr/lib", "/usr/local/bin", "/usr/local/lib", "/usr/share", "/var/cache", "/var/lib", "/var/log"};
  const std::string name = BaseName(path);
  return name.starts_with('.') || name == "__pycache__" || name == "site-packages" ||
         std::ranges::count(kSystemDirs, path) != 0;
}

// The clock by which the kernel stamps files.
int64_t FileClockNanos() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return NanosOf(now);
}

}  // namespace

ContainerLayer::ContainerLayer(const ReplicaDir& dir, const JobUser& job_user, const pb::SupervisorPlan& plan,
                               const pb::ExecEnvironment& exec_env)
    : node_(plan.prepare().placement().node()),
      kept_dir_(Format("{}/container-{}-{}-{}", plan.node_env().at("MUSTER_CACHE_DIR"),
                       plan.prepare().id().job(), plan.prepare().id().attempt(),
                       plan.prepare().id().position())),
      since_ns_(FileClockNanos()),
      image_names_{"home", "mnt", "opt", "root", "srv", "tmp", "usr", "var"} {
  if (SavesFiles(plan.prepare()) && WorksInImage(plan.prepare())) saved_dir_ = Normalize(exec_env.work_dir());
  const std::vector<std::string> at_top = NamesIn(Format("/proc/{}/root", exec_env.container_pid()));
  (void)job_user.AsUser([&] {
    const std::string layers = dir.UserDir() + "/podman/own/store/overlay";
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

std::string ContainerLayer::FirstUnsavedFile() const {
  namespace fs = std::filesystem;
  std::error_code code;
  for (fs::recursive_directory_iterator entry(changes_, fs::directory_options::skip_permission_denied, code);
       entry != end(entry); entry.increment(code)) {
    std::string path = entry->path().string().substr(changes_.size());
    if (struct stat status{}; IsNoResult(path) || IsSaved(path)) {
      entry.disable_recursion_pending();
    } else if (lstat(entry->path().c_str(), &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0 &&
               NanosOf(status.st_ctim) >= since_ns_) {
      return path;
    }
  }
  return "";
}

std::string ContainerLayer::Keep(const JobUser& job_user, bool now) const {
  std::string note;
  (void)job_user.AsUser([&] {
    const std::string file = FirstUnsavedFile();
    if (file.empty()) return Status();
    // A directory moves only if it may be written to.
    const bool is_kept =
        !now || (chmod(changes_.c_str(), 0700) == 0 && rename(changes_.c_str(), kept_dir_.c_str()) == 0);
    note = Format(
        "files that the job wrote elsewhere in its container, such as {}, are not among its results; {} on "
        "{}",
        Quoted(file), is_kept ? "until your cache is trimmed, they are in " + kept_dir_ : "they are deleted",
        node_);
    return Status();
  });
  return note;
}

}  // namespace muster::supervisor

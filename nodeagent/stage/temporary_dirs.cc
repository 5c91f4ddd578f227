#include "nodeagent/stage/temporary_dirs.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>

#include "common/base/format.h"

namespace muster::stage {
namespace {

bool IsLocked(const std::string& path) {
  const auto file = Open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  return file.ok() && flock(file->get(), LOCK_EX | LOCK_NB) != 0;
}

}  // namespace

TemporaryDirs::TemporaryDirs(const StageContext& context, const pb::ExecEnvironment& exec_env) {
  baselines_.emplace_back(TempDirOf(context.dir().UserDir()));
  if (exec_env.container_pid() == 0) {
    if (context.has_own_shm()) baselines_.emplace_back("/dev/shm");
    return;
  }
  const auto brings_nodes_shm = [](const pb::Mount& mount) {
    return IsWithin("/dev/shm", Normalize(mount.target()));
  };
  if (std::ranges::none_of(context.prepare().container().mounts(), brings_nodes_shm) &&
      std::ranges::none_of(context.plan().site().mounts(), brings_nodes_shm))
    baselines_.emplace_back(Format("/proc/{}/root/dev/shm", exec_env.container_pid()));
}

Status TemporaryDirs::Revert() const {
  for (const Baseline& baseline : baselines_) {
    MUSTER_ASSIGN(const Baseline::Changes changes, baseline.Compare());
    for (const std::string& path : changes.altered) {
      if (!Exists(baseline.PathOf(path)))
        return Error{ErrorCode::kConflict, "the last attempt has removed a temporary file of its setup"};
    }
    for (const std::string& path : changes.added) {
      if (!IsLocked(baseline.PathOf(path))) MUSTER_TRY(RemoveTree(baseline.PathOf(path)));
    }
  }
  return {};
}

}  // namespace muster::stage

#include "nodeagent/supervisor/last_change.h"

#include <sys/stat.h>

#include "common/base/timestamps.h"
#include "common/os/files.h"
#include "nodeagent/supervisor/file_thread.h"

namespace muster::supervisor {

std::optional<int64_t> LastChange(const std::string& dir, const JobUser& job_user) {
  const auto thread = FileThread::Start();
  if (!thread.ok()) return std::nullopt;
  const auto newest = std::make_shared<std::optional<int64_t>>();
  thread->Post([dir, newest, &job_user] {
    (void)job_user.AsUser([&]() -> Status {
      MUSTER_ASSIGN(const std::vector<std::string> names, ListDir(dir));
      for (const std::string& name : names) {
        if (struct stat entry{}; lstat(Resolve(dir, name).c_str(), &entry) == 0)
          *newest = std::max(newest->value_or(0), NanosOf(entry.st_mtim) / 1000);
      }
      return {};
    });
  });
  return thread->AwaitIdle(std::chrono::seconds(1)) ? *newest : std::nullopt;
}

}  // namespace muster::supervisor

#include "nodeagent/supervisor/last_change.h"

#include <sys/stat.h>

#include <future>
#include <thread>

#include "common/os/files.h"

namespace muster::supervisor {

std::optional<int64_t> LastChange(const std::string& dir) {
  std::packaged_task<std::optional<int64_t>()> look([dir] {
    std::optional<int64_t> newest;
    const auto names = ListDir(dir);
    for (const std::string& name : names.ok() ? *names : std::vector<std::string>()) {
      struct stat entry{};
      if (lstat(Resolve(dir, name).c_str(), &entry) == 0)
        newest =
            std::max(newest.value_or(0), entry.st_mtim.tv_sec * 1'000'000 + entry.st_mtim.tv_nsec / 1000);
    }
    return newest;
  });
  auto answer = look.get_future();
  try {
    std::thread(std::move(look)).detach();
  } catch (const std::system_error&) {
    // The job may have used up its user's processes.
    return std::nullopt;
  }
  return answer.wait_for(std::chrono::seconds(1)) == std::future_status::ready ? answer.get() : std::nullopt;
}

}  // namespace muster::supervisor

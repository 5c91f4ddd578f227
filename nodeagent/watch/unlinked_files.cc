#include "nodeagent/watch/unlinked_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "common/base/format.h"
#include "common/base/text.h"
#include "nodeagent/contract/descendants.h"

namespace muster::agent {

std::map<pid_t, TreeUsage> MeasureUnlinkedFiles(const std::vector<pid_t>& supervisors, dev_t device,
                                                time_t recent_since) {
  std::map<pid_t, TreeUsage> usage;
  std::set<ino_t> seen;
  for (const std::string& process : NamesIn("/proc")) {
    const auto pid = static_cast<pid_t>(ParseDigits(process).value_or(0));
    if (pid == 0) continue;
    for (const std::string& fd : NamesIn(Format("/proc/{}/fd", pid))) {
      const std::string link = Format("/proc/{}/fd/{}", pid, fd);
      std::error_code gone;
      struct stat status{};
      // The link is read first, since a stat may hang on a file server.
      if (!std::filesystem::read_symlink(link, gone).string().ends_with(" (deleted)") ||
          stat(link.c_str(), &status) != 0 || status.st_dev != device || status.st_nlink != 0 ||
          !seen.insert(status.st_ino).second)
        continue;
      const auto owner =
          std::ranges::find_if(supervisors, [&](pid_t each) { return supervisor::DescendsFrom(pid, each); });
      if (owner == supervisors.end()) continue;
      const uint64_t bytes = status.st_blocks * S_BLKSIZE;
      usage[*owner].bytes += bytes;
      if (status.st_ctime >= recent_since) usage[*owner].recent_bytes += bytes;
    }
  }
  return usage;
}

}  // namespace muster::agent

#include "nodeagent/supervisor/stray_files.h"

#include <sys/stat.h>

#include <filesystem>

#include "common/base/format.h"
#include "common/base/timestamps.h"

namespace muster::supervisor {

std::string FirstStrayFile(const std::string& dir, int64_t since_ns,
                           const std::function<bool(const std::string&)>& is_passed_over) {
  namespace fs = std::filesystem;
  std::error_code code;
  for (fs::recursive_directory_iterator entry(dir, fs::directory_options::skip_permission_denied, code);
       entry != end(entry); entry.increment(code)) {
    std::string path = entry->path().string().substr(dir.size());
    if (struct stat status{}; is_passed_over && is_passed_over(path)) {
      entry.disable_recursion_pending();
    } else if (lstat(entry->path().c_str(), &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0 &&
               NanosOf(status.st_ctim) >= since_ns) {
      return path;
    }
  }
  return "";
}

std::string KeepStrayFiles(const std::string& dir, const std::string& kept, const std::string& node,
                           bool now) {
  // A directory moves only if it may be written to.
  if (struct stat status{}; now && lstat(dir.c_str(), &status) == 0 && S_ISDIR(status.st_mode))
    chmod(dir.c_str(), status.st_mode | S_IRWXU);
  const bool is_kept = !now || rename(dir.c_str(), kept.c_str()) == 0;
  return Format("are not among its results; {} on {}",
                is_kept ? "until your cache is trimmed, they are in " + kept : "they are deleted", node);
}

}  // namespace muster::supervisor

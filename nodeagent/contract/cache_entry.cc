#include "nodeagent/contract/cache_entry.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

namespace muster::supervisor {

Result<Fd> HoldCacheEntry(const std::string& path) {
  while (true) {
    MUSTER_TRY(MakeDirs(path));
    auto dir = Open(path, O_RDONLY | O_DIRECTORY);
    if (IsMissing(dir)) continue;
    MUSTER_TRY(dir);
    struct stat held{};
    struct stat named{};
    if (flock(dir->get(), LOCK_SH) != 0 || fstat(dir->get(), &held) != 0) {
      return SystemError("cannot lock " + path);
    }
    // It may have been moved away before the lock was had.
    if (stat(path.c_str(), &named) != 0 || named.st_ino != held.st_ino) continue;
    futimens(dir->get(), nullptr);
    return dir;
  }
}

}  // namespace muster::supervisor

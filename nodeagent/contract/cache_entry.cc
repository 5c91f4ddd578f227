#include "nodeagent/contract/cache_entry.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "common/base/text.h"
#include "filetree/saves/data_source.h"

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

std::set<std::string> CachedDataSets(const std::string& cache_dir) {
  constexpr int kMostOfUser = 200;
  std::set<std::string> ids;
  for (const std::string& user : NamesIn(cache_dir)) {
    int count = 0;
    for (const std::string& entry : NamesIn(Resolve(cache_dir, user))) {
      if (entry.starts_with(kSetPrefix) && ++count <= kMostOfUser &&
          Exists(Resolve(Resolve(cache_dir, user), entry) + kBuiltMark))
        ids.insert(Printable(entry.substr(kSetPrefix.size(), saves::kDataIdDigits)));
    }
  }
  return ids;
}

}  // namespace muster::supervisor

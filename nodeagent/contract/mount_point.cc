#include "nodeagent/contract/mount_point.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/text.h"
#include "common/base/timestamps.h"

namespace muster::supervisor {
namespace {

constexpr mode_t kMountPointMode = S_ISVTX | S_IRWXU;

std::string MakeAsFarAsAllowed(const std::string& path) {
  std::string reached = "/";
  for (const std::string_view part : Split(std::string_view(path).substr(1), '/')) {
    const std::string next = Resolve(reached, part);
    if (!IsDirectory(next) && mkdir(next.c_str(), kMountPointMode) != 0 && !IsDirectory(next)) break;
    reached = next;
  }
  return reached;
}

}  // namespace

MountPoint ClaimMountPoint(const std::string& path) {
  constexpr int kTries = 5;
  MountPoint point;
  // Another replica may be removing it just now.
  for (int tries = 0; tries < kTries; ++tries) {
    point.reached = MakeAsFarAsAllowed(path);
    auto dir = Open(point.reached, O_RDONLY | O_DIRECTORY);
    if (IsMissing(dir)) continue;
    if (!dir.ok()) break;
    struct stat status{};
    if (fstat(dir->get(), &status) == 0 && (status.st_mode & 01777) == kMountPointMode) {
      if (flock(dir->get(), LOCK_SH | LOCK_NB) != 0) usleep(1000);
      if (flock(dir->get(), LOCK_SH | LOCK_NB) != 0 || fstat(dir->get(), &status) != 0 ||
          status.st_nlink == 0)
        continue;
      point.lock = std::move(*dir);
    }
    point.is_own = point.reached == path && status.st_uid == geteuid();
    break;
  }
  return point;
}

std::vector<std::string> WrittenBesideMountPoint(const std::string& path, int64_t since_micros) {
  std::vector<std::string> written;
  struct stat status{};
  const auto is_mount_point = [&](const std::string& each) {
    return lstat(each.c_str(), &status) == 0 && (status.st_mode & 01777) == kMountPointMode;
  };
  for (std::string dir = DirName(path); dir != "/" && is_mount_point(dir); dir = DirName(dir)) {
    const auto names = ListDir(dir);
    for (const std::string& name : names.ok() ? *names : std::vector<std::string>()) {
      if (!is_mount_point(Resolve(dir, name)) && NanosOf(status.st_ctim) / 1000 >= since_micros)
        written.push_back(Resolve(dir, name));
    }
  }
  return written;
}

void RemoveMountPoint(const std::string& path) {
  for (std::string at = path; at != "/"; at = DirName(at)) {
    const auto dir = Open(at, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (IsMissing(dir)) continue;
    // Other hosts do not see the lock, and would lose their mounts.
    if (struct stat status{}; !dir.ok() || fstat(dir->get(), &status) != 0 ||
                              (status.st_mode & 01777) != kMountPointMode || IsOnFileServer(dir->get()) ||
                              flock(dir->get(), LOCK_EX | LOCK_NB) != 0 || rmdir(at.c_str()) != 0) {
      return;
    }
  }
}

}  // namespace muster::supervisor

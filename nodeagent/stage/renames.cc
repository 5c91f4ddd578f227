#include "nodeagent/stage/renames.h"

#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <thread>

#include "common/process.h"
#include "common/trees/tree.h"

namespace muster::stage {
namespace {

constexpr uint32_t kArrivals = IN_CREATE | IN_MOVED_TO | IN_ONLYDIR | IN_DONT_FOLLOW;
constexpr uint32_t kEvents =
    kArrivals | IN_MOVED_FROM | IN_DELETE | IN_MODIFY | IN_CLOSE_WRITE | IN_EXCL_UNLINK;

std::chrono::nanoseconds SinceEpoch(const timespec& time) {
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// A rename stamps a file's inode, and writing stamps its content too. Within one tick they look alike.
bool SeemsRenamed(const struct stat& status) {
  return SinceEpoch(status.st_ctim) > SinceEpoch(status.st_mtim);
}

}  // namespace

Status Renames::Watch(const std::string& dir) {
  dir_ = dir;
  inotify_ = Fd(inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
  const int above =
      inotify_.valid() ? inotify_add_watch(inotify_.get(), DirName(dir).c_str(), kArrivals) : -1;
  if (above < 0) {
    return Error{ErrorCode::kFailed, SystemError("cannot watch its checkpoint").message,
                 "raise fs.inotify.max_user_instances on that node"};
  }
  bell_ = Fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  paths_[above] = DirName(dir);
  WatchBelow(dir, 0);
  news_.paths.clear();
  unsure_.clear();
  std::thread([this] {
    while (AwaitReadable(inotify_.get(), Millis(-1))) {
      const std::lock_guard lock(mutex_);
      ReadEvents();
      if (!news_.paths.empty() || !news_.trouble.empty()) eventfd_write(bell_.get(), 1);
    }
  }).detach();
  return {};
}

Renames::News Renames::Take() {
  const std::lock_guard lock(mutex_);
  eventfd_t rings = 0;
  eventfd_read(bell_.get(), &rings);
  ReadEvents();
  if (!news_.paths.empty()) NoteUnsure();
  return std::exchange(news_, {});
}

std::set<std::string> Renames::Written() {
  const std::lock_guard lock(mutex_);
  ReadEvents();
  if (!news_.paths.empty()) eventfd_write(bell_.get(), 1);
  std::set<std::string> paths;
  for (const auto& [path, state] : written_) {
    if (state != Writing::kRenamedOpen) paths.insert(path.substr(dir_.size() + 1));
  }
  return paths;
}

void Renames::OnEvent(const std::string& path, uint32_t mask, uint32_t cookie) {
  const auto found = written_.find(path);
  const Writing state = found == written_.end() ? Writing::kClosed : found->second;
  unsure_.erase(path);
  if ((mask & (IN_MOVED_FROM | IN_MOVED_TO | IN_DELETE)) != 0) {
    if ((mask & IN_MOVED_FROM) != 0) open_move_ = state == Writing::kClosed ? 0 : cookie;
    written_.erase(path);
    // '0' follows '/'.
    written_.erase(written_.lower_bound(path + "/"), written_.lower_bound(path + "0"));
  }
  if ((mask & IN_MOVED_TO) != 0) Note(path);
  if ((mask & IN_ISDIR) != 0 || path == dir_) {
    if ((mask & (IN_CREATE | IN_MOVED_TO)) != 0) WatchBelow(path, 0);
  } else if ((mask & IN_MOVED_TO) != 0) {
    if (cookie == open_move_) written_[path] = Writing::kRenamedOpen;
  } else if ((mask & IN_CLOSE_WRITE) != 0 && state == Writing::kRenamedOpen) {
    written_.erase(path);
    Note(path);
  } else if ((mask & (IN_CREATE | IN_MODIFY | IN_CLOSE_WRITE)) != 0 && state != Writing::kRenamedOpen) {
    written_[path] = (mask & IN_CLOSE_WRITE) != 0 ? Writing::kClosed : Writing::kOpen;
  }
}

void Renames::Note(const std::string& path) {
  news_.paths.insert(path.substr(std::min(dir_.size() + 1, path.size())));
  struct stat status{};
  if (lstat(path.c_str(), &status) == 0)
    newest_rename_ = std::max(newest_rename_, SinceEpoch(status.st_ctim));
}

// A later rename may be that of a file that names them.
void Renames::NoteUnsure() {
  for (const auto& [path, changed] : std::exchange(unsure_, {})) {
    if (changed <= newest_rename_) {
      Note(path);
    } else {
      unsure_[path] = changed;
    }
  }
}

// What was renamed in a new directory before it was watched gives no event.
void Renames::WatchBelow(const std::string& path, size_t depth) {
  const int watch = inotify_add_watch(inotify_.get(), path.c_str(), kEvents);
  if (watch < 0 && errno == ENOSPC) news_.trouble = "the node's fs.inotify.max_user_watches is too low";
  const auto names = ListDir(path);
  if (watch < 0 || !names.ok() || depth > trees::kMaxDepth) return;
  paths_[watch] = path;
  for (const std::string& name : *names) {
    const std::string child = Resolve(path, name);
    struct stat status{};
    if (lstat(child.c_str(), &status) != 0) continue;
    if (S_ISDIR(status.st_mode)) WatchBelow(child, depth + 1);
    if (SeemsRenamed(status)) {
      Note(child);
    } else if (S_ISREG(status.st_mode) && status.st_size > 0) {
      unsure_[child] = SinceEpoch(status.st_ctim);
    }
  }
}

void Renames::ReadEvents() {
  std::array<char, 16384> buffer;
  for (ssize_t size = 0; (size = read(inotify_.get(), buffer.data(), buffer.size())) > 0;) {
    inotify_event event{};
    for (size_t at = 0; std::cmp_less(at, size); at += sizeof(event) + event.len) {
      std::memcpy(&event, &buffer[at], sizeof(event));
      if ((event.mask & IN_Q_OVERFLOW) != 0) {
        written_.clear();
        WatchBelow(dir_, 0);
        // These would be all that was ever written in place.
        unsure_.clear();
      }
      if ((event.mask & IN_IGNORED) != 0) paths_.erase(event.wd);
      if (event.len == 0 || !paths_.contains(event.wd)) continue;
      const std::string path = Resolve(paths_.at(event.wd), &buffer[at + sizeof(event)]);
      if (IsWithin(path, dir_)) OnEvent(path, event.mask, event.cookie);
    }
  }
}

}  // namespace muster::stage

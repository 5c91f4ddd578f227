#include "nodeagent/saving/dir_watcher.h"

#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstring>

#include "filetree/saves/stored_changes.h"

namespace muster::saving {

DirWatcher::DirWatcher() : inotify_(inotify_init1(IN_CLOEXEC | IN_NONBLOCK)) {}

bool DirWatcher::Add(saves::Area area, const std::string& path, const std::string& real_path) {
  constexpr uint32_t kEvents = IN_CREATE | IN_DELETE | IN_MOVE | IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE |
                               IN_DELETE_SELF | IN_MOVE_SELF | IN_ONLYDIR | IN_DONT_FOLLOW | IN_EXCL_UNLINK;
  const int watch = inotify_add_watch(inotify_.get(), real_path.c_str(), kEvents);
  if (watch >= 0) dirs_[watch] = {area, path};
  return watch >= 0 || errno == ENOENT || errno == ENOTDIR;
}

bool DirWatcher::Drain(const std::function<void(const Event&)>& take) {
  // Only what is there now, since a busy job never lets the queue run empty.
  int size = 0;
  if (ioctl(inotify_.get(), FIONREAD, &size) != 0 || size <= 0) return true;
  std::string buffer(size, '\0');
  buffer.resize(std::max<ssize_t>(read(inotify_.get(), buffer.data(), buffer.size()), 0));
  bool is_complete = true;
  inotify_event event{};
  for (size_t at = 0; at < buffer.size(); at += sizeof(event) + event.len) {
    std::memcpy(&event, &buffer[at], sizeof(event));
    is_complete &= (event.mask & IN_Q_OVERFLOW) == 0;
    const auto dir = dirs_.find(event.wd);
    if (dir == dirs_.end()) continue;
    const auto [area, path] = dir->second;
    if ((event.mask & IN_IGNORED) != 0) dirs_.erase(dir);
    // Its parent's watch reports what happens to a directory, but the area itself has no parent.
    if (event.len > 0) {
      take({area, saves::ChildOf(path, &buffer[at + sizeof(event)]), event.mask, event.cookie});
    } else if (path.empty() && (event.mask & (IN_DELETE_SELF | IN_MOVE_SELF)) != 0) {
      take({area, "", event.mask, 0});
    }
  }
  return is_complete;
}

}  // namespace muster::saving

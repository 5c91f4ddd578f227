// Watches all of a replica's directories for changes, through one inotify instance.
#pragma once

#include <functional>
#include <map>

#include "common/os/files.h"
#include "filetree/saves/areas.h"

namespace muster::saving {

class DirWatcher {
 public:
  struct Event {
    saves::Area area;
    // Relative to the area. Empty for the area itself.
    std::string path;
    // `mask` and `cookie` are as in inotify_event.
    uint32_t mask;
    uint32_t cookie;
  };

  DirWatcher();

  // Watches the directory at `real_path`, without its subdirectories; `path` is its name within the area.
  // Returns false if the watch cannot be added, as at the node's inotify limits, so that the caller must
  // poll.
  bool Add(saves::Area area, const std::string& path, const std::string& real_path);
  // Passes the queued events to `take`. Returns false if the queue overflowed and events were lost.
  bool Drain(const std::function<void(const Event&)>& take);
  // Readable when there are events. -1 if no inotify instance could be created.
  [[nodiscard]] int fd() const { return inotify_.get(); }

 private:
  Fd inotify_;
  std::map<int, std::pair<saves::Area, std::string>> dirs_;
};

}  // namespace muster::saving

// One inotify instance for all of a replica's directories.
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
    uint32_t mask;
    uint32_t cookie;
  };

  DirWatcher();

  // Watches one directory, which is `path` in the area. False if the node's limits do not allow that.
  bool Add(saves::Area area, const std::string& path, const std::string& real_path);
  // Hands over the events so far. False if some were lost.
  bool Drain(const std::function<void(const Event&)>& take);
  // Readable when there are events. -1 if the node has no instance left.
  [[nodiscard]] int fd() const { return inotify_.get(); }

 private:
  Fd inotify_;
  std::map<int, std::pair<saves::Area, std::string>> dirs_;
};

}  // namespace muster::saving

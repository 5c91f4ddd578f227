// Finds what a job with a workspace writes elsewhere on its node's own disks, such as in ~/runs. Such files
// do not come back with the job's others, so its log names them. It asks the kernel, with fanotify, about the
// mounts of the job's namespace, which only the job's processes use. That takes root.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/os/files.h"

namespace muster::supervisor {

class OutsideWrites {
 public:
  // Call it inside the job's mount namespace. Writes within `exempt` do not count. Does nothing without root.
  void Begin(std::vector<std::string> exempt);

  // Call Take when it is readable. -1 if it has not begun.
  [[nodiscard]] int fd() const { return events_.get(); }
  void Take();
  // One written file of each directory, as far as they still exist. Call it with the user's rights.
  [[nodiscard]] std::vector<std::string> List() const;

 private:
  [[nodiscard]] bool Counts(const std::string& path) const;

  Fd events_;
  std::vector<std::string> exempt_;
  int64_t begun_micros_ = 0;
  struct Place {
    // It follows a rename.
    Fd dir;
    std::string last_name;
  };
  // By the path that the directory had.
  std::map<std::string, Place> written_;
};

}  // namespace muster::supervisor

// Holds all of the supervisor's descendants still, with SIGSTOP, which works without cgroups.
#pragma once

#include <set>
#include <vector>

#include "nodeagent/contract/processes.h"

namespace muster::supervisor {

class Freezer {
 public:
  // Stops the descendants that run. It may be called again.
  void Freeze();
  // Lets those go on that Freeze has stopped, and no others. Returns whether there were any.
  bool Thaw();

 private:
  // Parents come first. They are stopped first and continued last, so that no shell sees its child stop.
  std::vector<ProcessFacts> frozen_;
  std::set<pid_t> seen_;
};

}  // namespace muster::supervisor

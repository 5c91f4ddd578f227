// Protects the jobs that have reserved memory from the /dev/shm of those that have not. The kernel frees no
// file by killing a process, so it would go on to kill the others. Use it on the event loop's thread.
#pragma once

#include "nodeagent/launch/replicas.h"

namespace muster::agent {

class ShmWatch {
 public:
  ShmWatch(net::EventLoop& loop, Replicas& replicas) : replicas_(replicas), timer_(loop) {}

  void Start();

 private:
  void Look();

  Replicas& replicas_;

  net::Timer timer_;
};

}  // namespace muster::agent

// Serves PMI-1, the protocol of text lines in which MPICH and its kin publish their addresses to each other.
// Thread-safe.
#pragma once

#include <condition_variable>

#include "nodeagent/pmi/gatherer.h"
#include "nodeagent/pmi/ranks.h"

namespace muster::pmi {

// Which node each rank is on, in MPICH's notation. Empty if that is too long for a value.
std::string ProcessMapping(const pb::Step& step);

class Pmi1 {
 public:
  // `name` tells this step from others.
  Pmi1(Ranks& ranks, Gatherer& gatherer, std::string name);

  // Answers one rank until it closes the connection.
  void Serve(int connection);

 private:
  // Empty for no answer. `rank` is set by the request that names it.
  std::string Answer(std::string_view request, uint32_t& rank);
  void AwaitBarrier();

  Ranks& ranks_;
  Gatherer& gatherer_;
  const std::string name_;
  std::mutex mutex_;
  std::map<std::string, std::string> values_;
  // What this replica's ranks have published since the last barrier, as lines of "KEY VALUE".
  std::string news_;
  int at_barrier_ = 0;
  uint64_t barriers_ = 0;
  std::condition_variable released_;
};

}  // namespace muster::pmi

#include "nodeagent/watch/shm_watch.h"

#include "common/base/format.h"

namespace muster::agent {

void ShmWatch::Start() {
  timer_.Start(Millis(500), [this] {
    Look();
    Start();
  });
}

void ShmWatch::Look() {
  uint64_t reserved = 0;
  std::vector<Replica*> uncapped;
  for (const auto& [key, replica] : replicas_.all()) {
    if (replica->has_ended()) continue;
    replica->has_memory_limit() ? void(reserved += replica->report().placement().memory_mib())
                                : uncapped.push_back(replica.get());
  }
  if (reserved == 0) return;
  const uint64_t node_mib = replicas_.resources().inventory.memory_mib();
  uint64_t in_files = 0;
  std::pair<uint64_t, Replica*> largest{};
  for (Replica* replica : uncapped) {
    const uint64_t mib = replica->cgroups().job.SharedMemoryMib();
    in_files += mib;
    if (mib > largest.first) largest = {mib, replica};
  }
  // A data loader's few buffers harm nobody, even on a node that is all reserved.
  if (in_files + reserved <= node_mib || largest.first < node_mib / 8) return;
  largest.second->Halt(pb::Reason::OOM, Format("it has {} in /dev/shm, and its node's memory is reserved for "
                                               "other jobs; reserve enough with --mem",
                                               FormatMebibytes(largest.first)));
}

}  // namespace muster::agent

// What really happened on the nodes, which the scheduler's beliefs are checked against.
#pragma once

#include <map>
#include <set>

#include "proto/launch.pb.h"
#include "proto/store.pb.h"

namespace muster::sim {

// Attempt uid and position.
using ReplicaKey = std::pair<std::string, uint32_t>;

inline ReplicaKey KeyOf(const pb::ReplicaId& id) { return {id.attempt_uid(), id.position()}; }

struct Life {
  pb::ReplicaId id;
  pb::Placement placement;
  // It is being prepared, is prepared or runs.
  bool holds_resources = true;
  bool prepared = false;
  bool started = false;
  // All its processes exited 0 unprompted.
  bool succeeded = false;
  // Its supervisor saw it to its end, and so sent its outputs.
  bool saved = false;
  bool node_declared_down = false;
  bool unkillable = false;
};

// The scheduler's store. A commit is all or nothing.
struct Disk {
  pb::ClusterRecord cluster;
  std::map<uint64_t, pb::JobRecord> jobs;
  std::set<uint64_t> removed;
  std::map<std::string, pb::NodeRecord> nodes;
  std::map<std::string, pb::RequestRecord> requests;
};

struct Truth {
  Disk disk;
  std::map<ReplicaKey, Life> lives;
  // By attempt uid.
  std::map<std::string, uint32_t> gang_sizes;
  // By job.
  std::map<uint64_t, std::string> on_node_lost;
};

}  // namespace muster::sim

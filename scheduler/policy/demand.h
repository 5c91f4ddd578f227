// What a job needs, and which nodes it may have.
#pragma once

#include <span>

#include "proto/upkeep.pb.h"
#include "scheduler/policy/free_map.h"

namespace muster::policy {

// Why no replica of a role fits on a node. If several reasons apply, the first in this list is given.
enum class Refusal : uint8_t {
  kNone,
  kQueue,
  kNodeList,
  kCache,
  kConstraint,
  kGpuType,
  kReserved,
  kClosed,
  kExclusive,
  kGpus,
  kCpus,
  kMemory,
};

// What reservations keep from a job on one node.
struct Fence {
  // The whole node.
  bool is_closed = false;
  // Else these GPUs and, while they are free, their share of the node's CPUs and memory.
  GpuSet gpus = {};
  // Null if nothing is kept.
  const pb::Reservation* cause = nullptr;
};

bool IsInQueue(const Queue& queue, const std::string& node, const Host& host);
// The CPUs that one replica gets on `host`: the number that the role asks for or, if it asks for none, a part
// of the host's CPUs in proportion to its GPUs.
int64_t CpusOn(const Host& host, const pb::RoleSpec& role);

// A job's needs, matched in advance against every node. `role` is an index into the spec's roles, and `at` a
// node's position in the FreeMap. Valid while `spec` lives and Supply::hosts_version is unchanged.
class Demand {
 public:
  struct Fit {
    int64_t replicas = 0;
    Refusal refusal = Refusal::kNone;
  };

  // If `rules` lacks the job's queue, every node is refused.
  Demand(const pb::JobSpec& spec, const Rules& rules, const FreeMap& free_map);
  // Reuses the work done for `like`, which must have the same needs (see NeedsOf).
  Demand(const pb::JobSpec& spec, const Demand& like) : Demand(like) { spec_ = &spec; }

  // The same needs, kept out of the `fences`: one for each node, or none.
  Demand(Demand like, std::vector<Fence> fences) : Demand(std::move(like)) { fences_ = std::move(fences); }

  // How many replicas of the role fit in `node_free`, or why none does.
  [[nodiscard]] Fit FitIn(int role, size_t at, const NodeFree& node_free) const;
  // The node's GPUs that suit the role and are free or, for a role that needs a part of one, have that much
  // free.
  [[nodiscard]] GpuSet GpusIn(int role, size_t at, const NodeFree& node_free) const;
  // Whether a replica of some role fits in `node_free`.
  [[nodiscard]] bool MayUse(size_t at, const NodeFree& node_free) const;

  [[nodiscard]] const pb::JobSpec& spec() const { return *spec_; }
  [[nodiscard]] const std::vector<Fence>& fences() const { return fences_; }
  // The positions of the nodes that the job must use: its whole nodelist, if it has at least that many
  // replicas. An unknown node has a position past the end of the FreeMap.
  [[nodiscard]] const std::vector<size_t>& owed() const { return owed_; }

  // If the job has several GPUs, and could get unlike ones: the models that it could get. Else empty.
  [[nodiscard]] const std::vector<std::string>& models() const { return models_; }
  // Whether those are of both makes.
  [[nodiscard]] bool could_mix_makes() const { return could_mix_makes_; }

 private:
  struct Access {
    Refusal refusal;
    bool all_gpus_match;
  };

  void FindModels(const FreeMap& free_map);
  // How many replicas of the role fit in the node's GPUs, up to `most`.
  [[nodiscard]] int64_t FitInGpus(int role, size_t at, const NodeFree& node_free, int64_t most) const;
  [[nodiscard]] Fit FitInFenced(int role, size_t at, NodeFree node_free) const;
  [[nodiscard]] Fit FitInOpen(int role, size_t at, const NodeFree& node_free) const;

  const pb::JobSpec* spec_;
  int64_t spared_cpus_per_gpu_ = 0;
  // Indexed by role, then by node position.
  std::vector<std::vector<Access>> access_;
  std::vector<size_t> owed_;
  std::vector<Fence> fences_;
  std::vector<std::string> models_;
  bool could_mix_makes_ = false;
};

// Counts how many replicas of each role fit while resources are taken and given back. With one role the count
// tells exactly whether the job fits; with several roles, only whether it might.
class Tally {
 public:
  Tally(const Demand& demand, FreeMap free_map);

  void Give(const NodeAllocations& node_allocations) { Adjust(node_allocations, &NodeFree::Give); }
  void Take(const NodeAllocations& node_allocations) { Adjust(node_allocations, &NodeFree::Take); }
  // The number of replicas that do not fit.
  [[nodiscard]] int64_t missing() const;
  [[nodiscard]] const FreeMap& free_map() const { return free_map_; }

 private:
  void Adjust(const NodeAllocations& node_allocations, void (NodeFree::*change)(const NodeAllocation&));
  void Recount(size_t at, int sign);

  const Demand& demand_;
  FreeMap free_map_;
  std::vector<int64_t> fitting_;
};

}  // namespace muster::policy

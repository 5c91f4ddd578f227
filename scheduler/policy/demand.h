// What a job needs, and which nodes it may have.
#pragma once

#include <span>

#include "scheduler/policy/free_map.h"

namespace muster::policy {

// Why no replica fits in a room. The first that applies counts.
enum class Refusal : uint8_t {
  kNone,
  kQueue,
  kNodeList,
  kConstraint,
  kGpuType,
  kClosed,
  kExclusive,
  kGpus,
  kCpus,
  kMemory,
};

bool IsInQueue(const Queue& queue, const std::string& node, const Host& host);
int64_t CpusOn(const Host& host, const pb::RoleSpec& role);

// It is valid for as long as `spec` lives and Supply.hosts_version stays.
class Demand {
 public:
  struct Fit {
    int64_t replicas = 0;
    Refusal refusal = Refusal::kNone;
  };

  // No node is in a queue that the rules lack.
  Demand(const pb::JobSpec& spec, const Rules& rules, const FreeMap& free_map);
  // For a job with the same needs.
  Demand(const pb::JobSpec& spec, const Demand& like) : Demand(like) { spec_ = &spec; }

  // `room` is at position `at`.
  [[nodiscard]] Fit FitIn(int role, size_t at, const NodeFree& node_free) const;
  // The free ones that are of the role's type.
  [[nodiscard]] GpuSet GpusIn(int role, size_t at, const NodeFree& node_free) const;
  [[nodiscard]] bool MayUse(size_t at, const NodeFree& node_free) const;

  [[nodiscard]] const pb::JobSpec& spec() const { return *spec_; }
  // The rooms of its nodelist, if it must have them all. One that is unknown lies past the end.
  [[nodiscard]] const std::vector<size_t>& owed() const { return owed_; }

 private:
  struct Access {
    Refusal refusal;
    bool all_gpus_match;
  };

  const pb::JobSpec* spec_;
  int64_t spared_cpus_per_gpu_ = 0;
  // By role and room.
  std::vector<std::vector<Access>> access_;
  std::vector<size_t> owed_;
};

// Counts how many replicas of each role fit, as jobs come and go. With one role, it tells exactly whether
// the job does; with more, only whether it might.
class Tally {
 public:
  Tally(const Demand& demand, FreeMap free_map);

  void Give(const NodeAllocations& node_allocations) { Adjust(node_allocations, &NodeFree::Give); }
  void Take(const NodeAllocations& node_allocations) { Adjust(node_allocations, &NodeFree::Take); }
  // Replicas without a place.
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

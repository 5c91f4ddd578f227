// The nodes as a policy sees them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "jobspec/model/constraint.h"
#include "proto/job.pb.h"
#include "proto/node.pb.h"

namespace muster::policy {

// node-2 before node-10.
struct NaturalOrder {
  bool operator()(const std::string& a, const std::string& b) const;
};

struct Host {
  enum class Standing {
    kOut,   // Down, drained or in trouble.
    kAway,  // Expected back soon.
    kReady,
  };
  struct Gpu {
    std::string uuid;
    std::string model;
    bool free = true;
    bool written_off = false;
    // Faulty, drained or in a stranger's hands.
    bool blocked = false;
    bool slice = false;
    // To each of the host's GPUs. Empty if unknown.
    std::vector<uint32_t> distances = {};

    bool operator==(const Gpu&) const = default;
  };

  Host() = default;
  explicit Host(const pb::Inventory& inventory);

  void Take(const pb::Placement& placement) { Adjust(placement, -1); }
  void Give(const pb::Placement& placement) { Adjust(placement, +1); }
  // Of something that is taken: do not count on getting it back.
  void WriteOff(const pb::Placement& placement);
  bool operator==(const Host&) const = default;
  // Whether they would offer the same, and to the same jobs, once all jobs have ended.
  [[nodiscard]] bool IsSameWhenIdle(Host other) const;

  Standing standing = Standing::kAway;
  // It has had faults lately, and is used last.
  bool suspect = false;
  int64_t cpus = 0;
  int64_t memory_mib = 0;
  // Below zero if the node shrank under its jobs.
  int64_t free_cpus = 0;
  int64_t free_memory_mib = 0;
  int64_t written_off_cpus = 0;
  int64_t written_off_memory_mib = 0;
  std::vector<Gpu> gpus;
  jobspec::Labels labels;
  // How many placements it has, and how many of those tolerate no other job.
  int64_t placement_count = 0;
  int64_t exclusive_count = 0;

 private:
  void Adjust(const pb::Placement& placement, int sign);
};

struct Supply {
  std::map<std::string, Host, NaturalOrder> hosts;
  // Raised whenever more might fit now, and whenever the hosts themselves change. With these a policy
  // knows when a refusal still holds.
  uint64_t free_version = 0;
  uint64_t hosts_version = 0;
};

// A MIG device goes only to those who name one, as "mig" or "1g.10gb".
bool IsOfType(const Host::Gpu& gpu, std::string_view type);

}  // namespace muster::policy

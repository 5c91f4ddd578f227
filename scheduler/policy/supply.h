// The nodes and their resources, as the policy sees them.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "jobspec/model/constraint.h"
#include "proto/job.pb.h"
#include "proto/node.pb.h"

namespace muster::policy {

// Orders names by their trailing number: node-2 before node-10.
struct NaturalOrder {
  bool operator()(const std::string& a, const std::string& b) const;
};

struct Host {
  enum class Standing {
    kOut,   // Down, drained, or unable to take work.
    kAway,  // Expected back soon.
    kReady,
  };
  struct Gpu {
    std::string uuid;
    std::string model;
    bool free = true;
    // Held by an abandoned leftover; see WriteOff.
    bool written_off = false;
    // Faulty, drained, or in use by a process that Muster did not start.
    bool blocked = false;
    // A MIG device rather than a whole GPU.
    bool slice = false;
    // The distance to each of the host's GPUs, by position. Empty if unknown.
    std::vector<uint32_t> distances = {};
    // Jobs may have parts of it, and the thousandths that such jobs hold. `free` tells only of the other
    // jobs.
    bool sharable = false;
    int64_t shared = 0;

    bool operator==(const Gpu&) const = default;
  };

  Host() = default;
  explicit Host(const pb::Inventory& inventory);

  void Take(const pb::Placement& placement) { Adjust(placement, -1); }
  void Give(const pb::Placement& placement) { Adjust(placement, +1); }
  // Marks resources that are already taken as unlikely to come back, so that no plan counts on them.
  void WriteOff(const pb::Placement& placement);
  bool operator==(const Host&) const = default;
  // Whether both hosts would offer the same resources, to the same jobs, once all jobs have ended.
  [[nodiscard]] bool IsSameWhenIdle(Host other) const;

  Standing standing = Standing::kAway;
  // The node has had faults lately, and is used last.
  bool suspect = false;
  int64_t cpus = 0;
  int64_t memory_mib = 0;
  // Below zero if the node shrank under its jobs.
  int64_t free_cpus = 0;
  int64_t free_memory_mib = 0;
  int64_t written_off_cpus = 0;
  int64_t written_off_memory_mib = 0;
  std::vector<Gpu> gpus;
  // All of a host's GPUs are of one make.
  bool is_amd = false;
  jobspec::Labels labels;
  // The limit on each user's cache, and the DataSource.id of the data sets in the caches.
  uint64_t cache_mib = 0;
  std::set<std::string> data_sets;
  // The number of placements on the host, and how many of them are exclusive.
  int64_t placement_count = 0;
  int64_t exclusive_count = 0;

 private:
  void Adjust(const pb::Placement& placement, int sign);
};

// What a job holds on one node to replace a lost one. Its host counts it as taken, and does not count the
// placements that borrow from it.
struct Spare {
  uint64_t owner = 0;
  pb::Placement placement;
  std::vector<pb::Placement> borrowed = {};
};

struct Supply {
  std::map<std::string, Host, NaturalOrder> hosts;
  // By node: the spare that preemptible jobs may borrow from.
  std::map<std::string, Spare> spares;
  // The caller raises free_version whenever more might fit now, and hosts_version whenever the hosts
  // themselves change. The policy uses both to tell whether its cached results still hold.
  uint64_t free_version = 0;
  uint64_t hosts_version = 0;
};

// Whether the host's `gpu` satisfies a request for `type`, which may also be a make: "nvidia" or "amd". A MIG
// device matches only a type that names one, such as "mig" or "1g.10gb".
bool IsOfType(const Host& host, const Host::Gpu& gpu, std::string_view type);
// The size of a job's data, as far as it is known, and whether the host's cache can hold that.
uint64_t DataBytes(const pb::JobSpec& spec);
inline bool HoldsData(const Host& host, const pb::JobSpec& spec) {
  return spec.data().empty() || (host.cache_mib > 0 && DataBytes(spec) <= host.cache_mib << 20);
}
// Whether a replica of the role may have the GPU, or its part of it.
inline bool Suits(const Host& host, const Host::Gpu& gpu, const pb::RoleSpec& role) {
  return (role.gpu_share() == 0 || gpu.sharable) && IsOfType(host, gpu, role.gpu_type());
}

}  // namespace muster::policy

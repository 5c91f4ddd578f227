// A copy of what is free on each node, cheap to make and to try things on.
#pragma once

#include <bitset>
#include <vector>

#include "jobspec/model/limits.h"
#include "scheduler/policy/rules.h"
#include "scheduler/policy/supply.h"

namespace muster::policy {

// By position in Host.gpus.
using GpuSet = std::bitset<jobspec::kMaxGpus>;

// A placement. It is valid for as long as Supply.hosts_version stays.
struct Slot {
  size_t room = 0;
  int64_t cpus = 0;
  int64_t memory_mib = 0;
  GpuSet gpus = {};
  bool exclusive = false;
};
using Slots = std::vector<Slot>;

// It points into its supply.
struct Room {
  void Take(const Slot& slot);
  void Give(const Slot& slot);
  // Leaves what is free in both.
  void Narrow(const Room& other);

  const std::string* name = nullptr;
  const Host* host = nullptr;
  bool open = false;
  int64_t cpus = 0;
  int64_t memory_mib = 0;
  int64_t gpu_count = 0;
  int64_t tenants = 0;
  int64_t exclusive_tenants = 0;
  GpuSet gpus = {};
};
// One for each host, in their order.
using Rooms = std::vector<Room>;

enum class Horizon {
  kNow,

  kWhenIdle,  // Once all jobs have ended, without the nodes that are out.
  kEver,      // The same, with them.
};

Rooms Survey(const Supply& supply, Horizon horizon);
void Take(Rooms& rooms, const Slots& slots);
void Give(Rooms& rooms, const Slots& slots);

// Leaves out what is vacant, unknown or blocked.
Slots ToSlots(const pb::Allocation& allocation, const Rooms& rooms);
pb::Allocation ToAllocation(const Slots& slots, const Rooms& rooms);
Amount AmountOf(const Slots& slots);
Amount AmountOf(const pb::Allocation& allocation);

}  // namespace muster::policy

#include "scheduler/policy/rooms.h"

#include <algorithm>

namespace muster::policy {

void Room::Take(const Slot& slot) {
  cpus -= slot.cpus;
  memory_mib -= slot.memory_mib;
  gpus &= ~slot.gpus;
  gpu_count = static_cast<int64_t>(gpus.count());
  ++tenants;
  exclusive_tenants += slot.exclusive ? 1 : 0;
}

void Room::Give(const Slot& slot) {
  cpus += slot.cpus;
  memory_mib += slot.memory_mib;
  gpus |= slot.gpus;
  gpu_count = static_cast<int64_t>(gpus.count());
  --tenants;
  exclusive_tenants -= slot.exclusive ? 1 : 0;
}

void Room::Narrow(const Room& other) {
  cpus = std::min(cpus, other.cpus);
  memory_mib = std::min(memory_mib, other.memory_mib);
  gpus &= other.gpus;
  gpu_count = static_cast<int64_t>(gpus.count());
  tenants = std::max(tenants, other.tenants);
  exclusive_tenants = std::max(exclusive_tenants, other.exclusive_tenants);
}

Rooms Survey(const Supply& supply, Horizon horizon) {
  const bool idle = horizon == Horizon::kWhenIdle;
  const bool ever = horizon == Horizon::kEver;
  Rooms rooms;
  rooms.reserve(supply.hosts.size());
  for (const auto& [name, host] : supply.hosts) {
    Room& room = rooms.emplace_back(Room{.name = &name, .host = &host});
    room.open = ever || host.standing == Host::Standing::kReady ||
                (host.standing == Host::Standing::kAway && horizon != Horizon::kNow);
    if (idle || ever) {
      room.cpus = host.cpus - (idle ? host.written_off_cpus : 0);
      room.memory_mib = host.memory_mib - (idle ? host.written_off_memory_mib : 0);
    } else {
      room.cpus = host.free_cpus;
      room.memory_mib = host.free_memory_mib;
      room.tenants = host.tenants;
      room.exclusive_tenants = host.exclusive_tenants;
    }
    for (size_t at = 0; at < host.gpus.size(); ++at) {
      const Host::Gpu& gpu = host.gpus[at];
      if (!ever && (gpu.blocked || (idle ? gpu.written_off : !gpu.free))) continue;
      room.gpus[at] = true;
      ++room.gpu_count;
    }
  }
  return rooms;
}

void Take(Rooms& rooms, const Slots& slots) {
  for (const Slot& slot : slots) rooms[slot.room].Take(slot);
}

void Give(Rooms& rooms, const Slots& slots) {
  for (const Slot& slot : slots) rooms[slot.room].Give(slot);
}

Slots ToSlots(const pb::Allocation& allocation, const Rooms& rooms) {
  Slots slots;
  for (const pb::Placement& placement : allocation.placements()) {
    const auto room = std::ranges::lower_bound(rooms, placement.node(), NaturalOrder(),
                                               [](const Room& each) -> auto& { return *each.name; });
    if (room == rooms.end() || *room->name != placement.node()) continue;
    Slot& slot = slots.emplace_back(Slot{.room = static_cast<size_t>(room - rooms.begin()),
                                         .cpus = placement.cpus(),
                                         .memory_mib = static_cast<int64_t>(placement.memory_mib()),
                                         .exclusive = placement.exclusive()});
    for (size_t at = 0; at < room->host->gpus.size(); ++at) {
      const Host::Gpu& gpu = room->host->gpus[at];
      slot.gpus[at] = !gpu.blocked && std::ranges::count(placement.gpus(), gpu.uuid) != 0;
    }
  }
  return slots;
}

pb::Allocation ToAllocation(const Slots& slots, const Rooms& rooms) {
  pb::Allocation allocation;
  for (const Slot& slot : slots) {
    const Room& room = rooms[slot.room];
    pb::Placement& placement = *allocation.add_placements();
    placement.set_node(*room.name);
    placement.set_exclusive(slot.exclusive);
    placement.set_cpus(static_cast<uint32_t>(slot.cpus));
    placement.set_memory_mib(slot.memory_mib);
    for (size_t at = 0; at < room.host->gpus.size(); ++at) {
      if (slot.gpus[at]) placement.add_gpus(room.host->gpus[at].uuid);
    }
  }
  return allocation;
}

Amount AmountOf(const Slots& slots) {
  Amount amount{.jobs = 1};
  for (const Slot& slot : slots) amount = amount + Amount{static_cast<int64_t>(slot.gpus.count()), slot.cpus};
  return amount;
}

Amount AmountOf(const pb::Allocation& allocation) {
  Amount amount{.jobs = 1};
  for (const pb::Placement& each : allocation.placements())
    amount = amount + Amount{each.gpus_size(), each.cpus()};
  return amount;
}

}  // namespace muster::policy

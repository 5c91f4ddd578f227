#include "scheduler/policy/placement.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "jobspec/model/spec.h"
#include "scheduler/policy/closeness.h"

namespace muster::policy {
namespace {

// Which role chooses first can decide whether all fit. This many orders cover all those of four roles.
constexpr int kMaxRoleOrders = 24;

// What is left of a host during one try.
struct Room {
  const std::string* name;
  const Host* host;
  int64_t cpus;
  int64_t memory_mib;
  std::vector<const Host::Gpu*> gpus = {};
  bool has_spread_replica = false;
  bool has_other_jobs = false;
  // The job's nodelist names it, and it has none of the job's replicas yet.
  bool is_owed = false;
};

// With no more replicas than nodes in its nodelist, a job keeps to those. With more, it has them all.
std::vector<Room> Survey(const pb::JobSpec& spec, const Supply& supply, Horizon horizon,
                         const pb::Allocation& held = {}) {
  const bool now = horizon == Horizon::kNow;
  const std::set<std::string_view> listed(spec.nodelist().begin(), spec.nodelist().end());
  const std::set<std::string_view> excluded(spec.exclude().begin(), spec.exclude().end());
  const bool only_listed = jobspec::CountReplicas(spec) <= listed.size();
  std::map<std::string_view, int64_t> own;
  for (const pb::Placement& placement : held.placements()) ++own[placement.node()];
  std::vector<Room> rooms;
  for (const auto& [name, host] : supply.hosts) {
    const int64_t own_tenants = own.contains(name) ? own.at(name) : 0;
    if (now &&
        (host.standing != Host::Standing::kReady || (host.exclusive_tenants > 0 && own_tenants == 0))) {
      continue;
    }
    if (horizon == Horizon::kWhenIdle && host.standing == Host::Standing::kOut) continue;
    if (excluded.contains(name) || (only_listed && !listed.contains(name))) continue;
    Room& room = rooms.emplace_back(
        Room{&name, &host, now ? host.free_cpus : host.cpus, now ? host.free_memory_mib : host.memory_mib});
    room.has_other_jobs = now && host.tenants > own_tenants;
    room.is_owed = listed.contains(name) && own_tenants == 0;
    if (horizon == Horizon::kWhenIdle) {
      room.cpus -= host.written_off_cpus;
      room.memory_mib -= host.written_off_memory_mib;
    }
    for (const Host::Gpu& gpu : host.gpus) {
      if (horizon == Horizon::kEver || (!gpu.blocked && (now ? gpu.free : !gpu.written_off))) {
        room.gpus.push_back(&gpu);
      }
    }
  }
  return rooms;
}

int64_t CpusOn(const Host& host, const pb::RoleSpec& role) {
  if (role.cpus() > 0 || host.gpus.empty()) return role.cpus();
  return host.cpus * role.gpus() / static_cast<int64_t>(host.gpus.size());
}

bool Fits(const Room& room, const pb::RoleSpec& role) {
  const auto matches = [&](const Host::Gpu* gpu) { return IsOfType(*gpu, role.gpu_type()); };
  return !(role.spread() && room.has_spread_replica) && !(role.exclusive() && room.has_other_jobs) &&
         room.cpus >= CpusOn(*room.host, role) &&
         room.memory_mib >= static_cast<int64_t>(role.memory_mib()) &&
         (!role.all_memory() || room.memory_mib == room.host->memory_mib) &&
         std::ranges::count_if(room.gpus, matches) >= role.gpus();
}

pb::Placement Occupy(Room& room, const pb::RoleSpec& role) {
  pb::Placement placement;
  placement.set_node(*room.name);
  placement.set_exclusive(role.exclusive());
  placement.set_cpus(
      static_cast<uint32_t>(role.exclusive() && role.spread() ? room.cpus : CpusOn(*room.host, role)));
  placement.set_memory_mib(role.all_memory() ? room.memory_mib : role.memory_mib());
  room.cpus -= placement.cpus();
  room.memory_mib -= static_cast<int64_t>(placement.memory_mib());
  room.has_spread_replica |= role.spread();
  room.is_owed = false;
  Gpus candidates = room.gpus;
  std::erase_if(candidates, [&](const Host::Gpu* gpu) { return !IsOfType(*gpu, role.gpu_type()); });
  for (const Host::Gpu* gpu :
       role.all_gpus() ? candidates : ChooseClose(*room.host, candidates, role.gpus())) {
    placement.add_gpus(gpu->uuid);
    std::erase(room.gpus, gpu);
  }
  return placement;
}

// The tightest room stays the tightest as it fills, so one sort serves all the role's replicas.
bool PlaceRole(const pb::RoleSpec& role, std::vector<Room>& rooms, std::vector<pb::Placement>& placements) {
  std::vector<Room*> candidates;
  for (Room& room : rooms) {
    if (Fits(room, role) && *jobspec::Meets(room.host->labels, role.constraint())) {
      candidates.push_back(&room);
    }
  }
  std::ranges::stable_sort(candidates, {},
                           [](const Room* r) { return std::tuple(r->gpus.size(), r->cpus, r->memory_mib); });
  for (Room* room : candidates) {
    if (room->is_owed && placements.size() < role.replicas()) placements.push_back(Occupy(*room, role));
  }
  for (Room* room : candidates) {
    while (placements.size() < role.replicas() && Fits(*room, role)) {
      placements.push_back(Occupy(*room, role));
    }
  }
  return placements.size() == role.replicas();
}

std::optional<pb::Allocation> IfHasListedNodes(const pb::JobSpec& spec,
                                               std::optional<pb::Allocation> allocation) {
  if (!allocation || spec.nodelist().empty() || allocation->placements_size() < spec.nodelist_size()) {
    return allocation;
  }
  std::set<std::string_view> missing(spec.nodelist().begin(), spec.nodelist().end());
  for (const pb::Placement& placement : allocation->placements()) missing.erase(placement.node());
  return missing.empty() ? allocation : std::nullopt;
}

std::optional<pb::Allocation> PlaceInOrder(const pb::JobSpec& spec, const std::vector<int>& order,
                                           std::vector<Room> rooms) {
  std::vector<std::vector<pb::Placement>> by_role(order.size());
  for (const int role : order) {
    if (!PlaceRole(spec.roles(role), rooms, by_role[role])) return std::nullopt;
  }
  pb::Allocation allocation;
  for (std::vector<pb::Placement>& placements : by_role) {
    for (pb::Placement& placement : placements) *allocation.add_placements() = std::move(placement);
  }
  return allocation;
}

std::optional<pb::Allocation> PlaceIn(const pb::JobSpec& spec, const std::vector<Room>& rooms) {
  const auto is_pickier = [&](int a, int b) {
    const auto demand = [&](int index) {
      const pb::RoleSpec& role = spec.roles(index);
      return std::tuple(!role.gpu_type().empty(), role.gpus(), role.cpus(), role.memory_mib(), role.spread(),
                        -index);
    };
    return demand(a) > demand(b);
  };
  std::vector<int> order(spec.roles_size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, is_pickier);
  for (int tries = 0; tries < kMaxRoleOrders; ++tries) {
    if (auto allocation = PlaceInOrder(spec, order, rooms)) return allocation;
    if (!std::ranges::next_permutation(order, is_pickier).found) break;
  }
  return std::nullopt;
}

}  // namespace

std::optional<pb::Allocation> Place(const pb::JobSpec& spec, const Supply& supply, Horizon horizon) {
  return IfHasListedNodes(spec, PlaceIn(spec, Survey(spec, supply, horizon)));
}

std::optional<pb::Allocation> Refill(const pb::JobSpec& spec, const Supply& supply,
                                     const pb::Allocation& held) {
  pb::JobSpec missing = spec;
  std::set<std::string> spread_over;
  int position = 0;
  for (pb::RoleSpec& role : *missing.mutable_roles()) {
    uint32_t vacant = 0;
    for (uint32_t index = 0; index < role.replicas(); ++index) {
      const std::string& node = held.placements(position++).node();
      vacant += node.empty() ? 1 : 0;
      if (role.spread()) spread_over.insert(node);
    }
    role.set_replicas(vacant);
  }
  std::vector<Room> rooms = Survey(spec, supply, Horizon::kNow, held);
  for (Room& room : rooms) room.has_spread_replica = spread_over.contains(*room.name);
  const std::optional<pb::Allocation> found = PlaceIn(missing, rooms);
  if (!found) return std::nullopt;
  pb::Allocation whole = held;
  int next = 0;
  for (pb::Placement& placement : *whole.mutable_placements()) {
    if (placement.node().empty()) placement = found->placements(next++);
  }
  return IfHasListedNodes(spec, std::move(whole));
}

}  // namespace muster::policy

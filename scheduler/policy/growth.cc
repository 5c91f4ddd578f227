#include "scheduler/policy/growth.h"

#include "jobspec/model/spec.h"
#include "scheduler/policy/placement.h"
#include "scheduler/policy/quotas.h"

namespace muster::policy {

pb::Allocation FindMore(const Board& board, Rooms rooms, const std::string& user, const pb::JobSpec& spec,
                        const pb::Allocation& held, Millis now) {
  const pb::RoleSpec& role = *std::ranges::find_if(spec.roles(), jobspec::IsElastic);
  // The replicas that it lacks, as a job of their own that keeps to the nodelist.
  const auto rest = std::make_shared<pb::JobSpec>(spec);
  rest->clear_roles();
  rest->clear_nodelist();
  pb::RoleSpec& more = *rest->add_roles() = role;
  more.set_replicas(role.max_replicas() - role.replicas());
  const std::set<std::string_view> listed(spec.nodelist().begin(), spec.nodelist().end());
  for (const Slot& slot : ToSlots(held, rooms)) {
    rooms[slot.room].open &= !role.spread();
  }
  for (size_t at = 0; at < rooms.size(); ++at) {
    const auto wants_it = [&](const auto& entry) {
      const Group& group = entry.second;
      return group.shortfall.empty() && group.wait.reason != pb::Reason::QUOTA &&
             group.demand->MayUse(at, board.idle()[at]);
    };
    rooms[at].open = rooms[at].open && (listed.empty() || listed.contains(*rooms[at].name)) &&
                     std::ranges::none_of(board.groups(), wants_it);
  }
  more.set_replicas(more.replicas() - Tally(Demand(*rest, board.rules(), rooms), rooms).missing());
  if (more.replicas() == 0) return {};
  Slots slots = Place(Demand(*rest, board.rules(), rooms), rooms, {.topology = board.rules().topology})
                    .value_or(Slots());
  const Quotas quotas(board, now);
  const Group group{.party = {spec.project(), user}, .shape = rest};
  while (!slots.empty() && !quotas.Allows(group, {AmountOf(slots).gpus, AmountOf(slots).cpus}))
    slots.pop_back();
  return ToAllocation(slots, rooms);
}

}  // namespace muster::policy

#include "scheduler/policy/growth.h"

#include "jobspec/model/spec.h"
#include "scheduler/policy/placement.h"
#include "scheduler/policy/quotas.h"

namespace muster::policy {

pb::Allocation FindMore(const QueueState& queue_state, FreeMap free_map, const std::string& user,
                        const pb::JobSpec& spec, const pb::Allocation& held, Millis now) {
  // Growing begins a new attempt, with the whole time limit ahead of it.
  if (!queue_state.calendar().AllowsStart(spec, held, now)) return {};
  const pb::RoleSpec& role = *std::ranges::find_if(spec.roles(), jobspec::IsElastic);
  // The replicas that it lacks, as a job of their own that keeps to the nodelist.
  const auto rest = std::make_shared<pb::JobSpec>(spec);
  rest->clear_roles();
  rest->clear_nodelist();
  pb::RoleSpec& more = *rest->add_roles() = role;
  more.set_replicas(role.max_replicas() - role.replicas());
  const std::set<std::string_view> listed(spec.nodelist().begin(), spec.nodelist().end());
  bool is_amd = false;
  for (const NodeAllocation& node_allocation : ToNodeAllocations(held, free_map)) {
    free_map[node_allocation.node].open &= !role.spread();
    if (node_allocation.gpus.any()) is_amd = free_map[node_allocation.node].host->is_amd;
  }
  for (NodeFree& node_free : free_map) node_free.open &= role.gpus() == 0 || node_free.host->is_amd == is_amd;
  for (size_t at = 0; at < free_map.size(); ++at) {
    const auto wants_it = [&](const auto& entry) {
      const Group& group = entry.second;
      // A preemptible job can borrow a spare.
      return (spec.spares() == 0 || !group.shape->preemptible()) && group.shortfall.empty() &&
             group.wait.reason != pb::Reason::QUOTA && group.not_before != kNever &&
             (group.shape->reservation() == spec.reservation() ||
              (!queue_state.calendar().OwnWindow(spec, now) &&
               !queue_state.calendar().OwnWindow(*group.shape, now))) &&
             group.demand->MayUse(at, queue_state.idle()[at]);
    };
    free_map[at].open = free_map[at].open && (listed.empty() || listed.contains(*free_map[at].name)) &&
                        std::ranges::none_of(queue_state.groups(), wants_it);
  }
  const auto demand = [&] {
    return Demand(Demand(*rest, queue_state.rules(), free_map),
                  queue_state.calendar().FencesFor(spec, now, free_map));
  };
  more.set_replicas(more.replicas() - Tally(demand(), free_map).missing());
  if (more.replicas() == 0) return {};
  NodeAllocations node_allocations =
      Place(demand(), free_map, {.topology = queue_state.rules().topology}).value_or(NodeAllocations());
  const Quotas quotas(queue_state, now);
  const Group group{.account_key = {spec.project(), user}, .shape = rest};
  while (!node_allocations.empty() &&
         !quotas.Allows(group, {AmountOf(node_allocations).milligpus, AmountOf(node_allocations).cpus}))
    node_allocations.pop_back();
  return ToAllocation(node_allocations, free_map);
}

}  // namespace muster::policy

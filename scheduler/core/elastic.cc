#include "scheduler/core/elastic.h"

#include <algorithm>

#include "common/base/format.h"
#include "jobspec/model/spec.h"
#include "scheduler/core/usage_accounting.h"

namespace muster::core {
namespace {

// The elastic role, and its positions in an allocation.
struct Range {
  int role = 0;
  int begin = 0;
  int end = 0;
};

std::optional<Range> RangeOf(const pb::JobSpec& spec) {
  for (Range range; range.role < spec.roles_size(); ++range.role) {
    range.begin = std::exchange(range.end, range.end + static_cast<int>(spec.roles(range.role).replicas()));
    if (jobspec::IsElastic(spec.roles(range.role))) return range;
  }
  return std::nullopt;
}

bool HasRoomToGrow(const pb::JobRecord& job) {
  return std::ranges::any_of(job.spec().roles(),
                             [](const pb::RoleSpec& role) { return role.replicas() < role.max_replicas(); });
}

}  // namespace

pb::Allocation FindMoreFor(State& state, const std::string& user, const pb::JobSpec& spec,
                           const pb::Allocation& held) {
  pb::Allocation more = state.policy.FindMore(user, spec, held, state.supply, WallTime(state));
  // A node that was down has shown that it is back. What else is on its record may well hold still.
  const auto is_risky = [&](const pb::Placement& placement) {
    if (!state.supply.hosts.at(placement.node()).suspect) return false;
    const pb::NodeRecord& node = state.nodes.at(placement.node()).record;
    return !node.check_failure().empty() || node.faults().rbegin()->fault() == pb::Fault::NETWORK ||
           !node.faults().rbegin()->witness().empty();
  };
  auto& placements = *more.mutable_placements();
  placements.erase(std::remove_if(placements.begin(), placements.end(), is_risky), placements.end());
  return more;
}

void Grow(State& state, pb::JobRecord& job) {
  if (!HasRoomToGrow(job)) return;
  const pb::Allocation more = FindMoreFor(state, job.user(), job.spec(), job.allocation());
  if (more.placements().empty()) return;
  const Range range = *RangeOf(job.spec());
  pb::Allocation whole = job.allocation();
  whole.MergeFrom(more);
  auto& placements = *whole.mutable_placements();
  std::rotate(placements.pointer_begin() + range.end, placements.pointer_end() - more.placements_size(),
              placements.pointer_end());
  Deallocate(state, job);
  job.mutable_spec()
      ->mutable_roles(range.role)
      ->set_replicas(range.end - range.begin + more.placements_size());
  Allocate(state, job, std::move(whole));
}

std::optional<pb::Allocation> Shrink(State& state, pb::JobRecord& job) {
  const std::optional<Range> range = RangeOf(job.spec());
  if (!range) return std::nullopt;
  pb::JobSpec spec = job.spec();
  pb::RoleSpec& role = *spec.mutable_roles(range->role);
  pb::Allocation held = job.allocation();
  for (int position = range->end - 1; position >= range->begin && role.replicas() > role.min_replicas();
       --position) {
    if (!held.placements(position).node().empty()) continue;
    held.mutable_placements()->DeleteSubrange(position, 1);
    role.set_replicas(role.replicas() - 1);
    if (auto whole = state.policy.Refill(job.user(), spec, held, state.supply, WallTime(state))) {
      job.mutable_spec()->mutable_roles(range->role)->set_replicas(role.replicas());
      return whole;
    }
  }
  return std::nullopt;
}

void PlanGrowth(State& state, const pb::JobRecord& job) {
  if (job.state() != pb::JobState::RUNNING || job.attempt().phase() != pb::Attempt::STARTED ||
      !HasRoomToGrow(job))
    return state.growth_checks.Clear(job.id());
  if (!state.growth_checks.Has(job.id()))
    state.growth_checks.Set(job.id(), state.now.monotonic + state.settings.resize_interval);
}

void OnGrowthCheck(State& state, pb::JobRecord& job) {
  constexpr Millis kLookEvery = std::chrono::seconds(10);
  const int more = FindMoreFor(state, job.user(), job.spec(), job.allocation()).placements_size();
  if (more == 0 || job.attempt().lingering())
    return state.growth_checks.Set(
        job.id(), state.now.monotonic + std::min(kLookEvery, state.settings.resize_interval));
  job.mutable_attempt()->set_stop_reason(pb::Reason::RESIZED);
  job.mutable_attempt()->set_message(Format("it grows from {} to {} replicas", job.attempt().replicas_size(),
                                            job.attempt().replicas_size() + more));
  MarkChanged(state, job);
}

}  // namespace muster::core

#include "scheduler/core/spares.h"

#include <algorithm>
#include <numeric>

#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/model/spec.h"
#include "scheduler/core/elastic.h"
#include "scheduler/core/orders.h"
#include "scheduler/core/usage_accounting.h"
#include "scheduler/core/verdict.h"

namespace muster::core {
namespace {

using Standing = policy::Host::Standing;

bool HasNode(const pb::Allocation& allocation, const std::string& node) {
  return std::ranges::count(allocation.placements(), node, &pb::Placement::node) != 0;
}

// The positions of the replicas that a spare can replace.
std::vector<int> PositionsWithSpares(const pb::JobSpec& spec) {
  const int role = jobspec::RoleWithSpares(spec);
  std::vector<int> positions(spec.roles(role).replicas());
  std::iota(positions.begin(), positions.end(), jobspec::FirstPositionOf(spec, role));
  return positions;
}

void OnSparesChanged(State& state, pb::JobRecord& job, const Node& node) {
  // The policy caches each running job's placements until hosts_version changes.
  ++state.supply.hosts_version;
  UpdateSupply(state, node);
  MarkChanged(state, job);
  ReportRunning(state, job);
}

void AddSpare(State& state, pb::JobRecord& job, const pb::Placement& placement) {
  SettleUsage(state, job);
  *job.mutable_spares()->add_placements() = placement;
  Node& node = state.nodes.at(placement.node());
  node.spares.try_emplace(job.id());
  OnSparesChanged(state, job, node);
}

// The caller is to call OnSparesChanged.
pb::Placement TakeOffSpare(State& state, pb::JobRecord& job, Node& node) {
  SettleUsage(state, job);
  auto& spares = *job.mutable_spares()->mutable_placements();
  const auto spare = std::ranges::find(spares, node.record.name(), &pb::Placement::node);
  pb::Placement placement = *spare;
  spares.erase(spare);
  node.spares.erase(job.id());
  return placement;
}

// A leftover may hold the same resources.
bool CanServe(const State& state, const pb::Placement& spare) {
  return IsWell(state.supply.hosts.at(spare.node()), spare) &&
         state.nodes.at(spare.node()).record.leftovers().empty();
}

bool IsHealthy(const State& state, const pb::Placement& spare) {
  return CanServe(state, spare) && !state.supply.hosts.at(spare.node()).suspect;
}

// Empty if the job may keep it.
std::string WhyToDrop(const State& state, const pb::JobRecord& job, const pb::Placement& spare) {
  const policy::Host& host = state.supply.hosts.at(spare.node());
  if (HasNode(job.allocation(), spare.node())) return "a replica runs there";
  if (host.standing == Standing::kOut) return "it is out of service";
  if (host.standing == Standing::kReady && !CanServe(state, spare)) return "its resources are not all free";
  pb::Allocation alone;
  *alone.add_placements() = spare;
  return state.policy.calendar().AllowsStart(job.spec(), alone, WallTime(state)) ? "" : "it is reserved";
}

// The nodes that the running job should leave, if it has healthy spares for all of them.
std::vector<std::string> NodesToLeave(const State& state, const pb::JobRecord& job) {
  const pb::Attempt& attempt = job.attempt();
  if (job.spares().placements().empty() || attempt.phase() != pb::Attempt::STARTED ||
      attempt.stop_reason() != pb::Reason::NONE || attempt.lingering())
    return {};
  const std::vector<int> positions = PositionsWithSpares(job.spec());
  std::vector<std::string> nodes;
  for (int position = 0; position < job.allocation().placements_size(); ++position) {
    const std::string& node = job.allocation().placements(position).node();
    if (node.empty()) return {};
    const bool has_spare = position >= positions.front() && position <= positions.back();
    const bool is_drained = state.nodes.at(node).record.drained();
    // It could not start there again, and might have to wait for another node.
    if (is_drained && !has_spare) return {};
    if (has_spare && (is_drained || state.supply.hosts.at(node).suspect)) nodes.push_back(node);
  }
  const auto healthy =
      std::ranges::count_if(job.spares().placements(), std::bind_front(IsHealthy, std::cref(state)));
  return std::cmp_less_equal(nodes.size(), healthy) ? nodes : std::vector<std::string>();
}

// The spares that the job is about to use: the healthy ones first, and of those the ones that are not lent.
std::vector<pb::Placement> BestSpares(const State& state, const pb::JobRecord& job, size_t count) {
  std::vector<pb::Placement> spares;
  std::ranges::copy_if(job.spares().placements(), std::back_inserter(spares),
                       std::bind_front(CanServe, std::cref(state)));
  std::ranges::stable_sort(spares, {}, [&](const pb::Placement& spare) {
    return std::pair(!IsHealthy(state, spare), HasNode(job.lent(), spare.node()));
  });
  spares.resize(std::min(count, spares.size()));
  return spares;
}

std::vector<pb::Placement> NeededSpares(const State& state, const pb::JobRecord& job) {
  const size_t vacant = std::ranges::count(job.allocation().placements(), "", &pb::Placement::node);
  // It is stopping in order to move.
  if (vacant == 0 && job.attempt().stop_reason() == pb::Reason::EVICTED)
    return BestSpares(state, job, SIZE_MAX);
  return BestSpares(state, job, vacant + NodesToLeave(state, job).size());
}

void OrderSpare(State& state, const pb::JobRecord& job, const pb::Placement& spare) {
  Node& node = state.nodes.at(spare.node());
  if (!node.connected || !node.record.inventory().prepares_spares()) return;
  const auto profiles = state.profiles.find(job.id());
  const std::string contents =
      Format("{} {} {} {}", job.checkpoint_tree(), job.output_tree(), job.files().saved().files().workspace(),
             profiles == state.profiles.end() ? 0 : profiles->second.version);
  if (std::exchange(node.spares.at(job.id()).ordered, contents) == contents) return;
  SendSpareOrder(state, job, PositionsWithSpares(job.spec()).back(), spare);
}

}  // namespace

void AllocateWithSpares(State& state, pb::JobRecord& job, pb::Allocation allocation) {
  const int count = allocation.placements_size() - static_cast<int>(jobspec::CountReplicas(job.spec()));
  if (count == 0) return Allocate(state, job, std::move(allocation));
  const int first = PositionsWithSpares(job.spec()).back() + 1;
  const std::vector<pb::Placement> spares(allocation.placements().begin() + first,
                                          allocation.placements().begin() + first + count);
  allocation.mutable_placements()->DeleteSubrange(first, count);
  Allocate(state, job, std::move(allocation));
  for (const pb::Placement& spare : spares) AddSpare(state, job, spare);
}

void LoadSpares(State& state, pb::JobRecord& job) {
  for (const pb::Placement& spare : job.spares().placements()) {
    Node& node = state.nodes.at(spare.node());
    node.spares.try_emplace(job.id());
    UpdateSupply(state, node);
  }
}

void DropSpare(State& state, pb::JobRecord& job, const std::string& name) {
  Node& node = state.nodes.at(name);
  TakeOffSpare(state, job, node);
  for (const uint64_t id : node.jobs) {
    pb::JobRecord& other = state.jobs.at(id);
    for (pb::Placement& placement : *other.mutable_allocation()->mutable_placements()) {
      if (placement.node() != node.record.name() || placement.lender() != job.id()) continue;
      placement.clear_lender();
      MarkChanged(state, other);
    }
  }
  RecountLoans(state, job.id());
  SendUnpark(state, job.id(), node.record.name());
  OnSparesChanged(state, job, node);
}

void DropSpares(State& state, pb::JobRecord& job) {
  while (!job.spares().placements().empty())
    DropSpare(state, job, std::string(job.spares().placements(0).node()));
  state.spare_checks.Clear(job.id());
  state.moves.Clear(job.id());
  state.profiles.erase(job.id());
}

void AdvanceSpares(State& state, pb::JobRecord& job) {
  constexpr Millis kCheckEvery = std::chrono::seconds(10);
  if (job.spec().spares() == 0 || !job.has_allocation()) return;
  const pb::Allocation held = job.spares();
  for (const pb::Placement& spare : held.placements()) {
    if (const std::string why = WhyToDrop(state, job, spare); !why.empty()) {
      EmitEvent(state, job, pb::Event::NOTICE, Format("{} is no spare any more, as {}", spare.node(), why));
      DropSpare(state, job, spare.node());
    }
  }
  const std::vector<pb::Placement> needed = NeededSpares(state, job);
  for (const pb::Placement& spare : job.spares().placements()) {
    Node& node = state.nodes.at(spare.node());
    const bool is_needed = std::ranges::count(needed, spare.node(), &pb::Placement::node) != 0;
    if (std::exchange(node.spares.at(job.id()).is_needed, is_needed) != is_needed) UpdateSupply(state, node);
    if (job.state() == pb::JobState::RUNNING) OrderSpare(state, job, spare);
  }
  if (!state.spare_checks.Has(job.id())) state.spare_checks.Set(job.id(), state.now.monotonic + kCheckEvery);
}

void OnSpareCheck(State& state, pb::JobRecord& job) {
  state.jobs_to_advance.insert(job.id());
  const uint32_t lacking = job.spec().spares() - job.spares().placements_size();
  if (lacking == 0 || job.state() != pb::JobState::RUNNING) return;
  // As for an elastic job that may grow by that many.
  pb::JobSpec spec = job.spec();
  pb::RoleSpec& role = *spec.mutable_roles(jobspec::RoleWithSpares(spec));
  role.set_spread(true);
  role.set_max_replicas(role.replicas() + lacking);
  pb::Allocation held = job.allocation();
  held.MergeFrom(job.spares());
  const pb::Allocation more = FindMoreFor(state, job.user(), spec, held);
  for (const pb::Placement& spare : more.placements()) {
    AddSpare(state, job, spare);
    EmitEvent(state, job, pb::Event::NOTICE, spare.node() + " is a new spare");
  }
}

void OnSpareReport(State& state, Node& node, const pb::SpareReport& report) {
  const auto spare = node.spares.find(report.job());
  if (spare == node.spares.end()) return;
  const std::string error = Printable(report.error());
  if (std::exchange(spare->second.outcome, error) == error || error.empty()) return;
  EmitEvent(state, state.jobs.at(report.job()), pb::Event::NOTICE,
            Format("its spare {} could not be prepared; `muster show` says why", node.record.name()));
}

void NoteProfiles(State& state, const pb::JobRecord& job, const pb::ImportProfiles& profiles) {
  State::Profiles& known = state.profiles[job.id()];
  const auto is_known = [&](const auto& file) {
    return known.latest.files().contains(file.first) && known.latest.files().at(file.first) == file.second;
  };
  if (!std::ranges::all_of(profiles.files(), is_known)) known = {profiles, known.version + 1};
}

void UseSpares(State& state, pb::JobRecord& job) {
  if (job.spares().placements().empty()) return;
  // A vacant placement comes before one that is only suspect.
  for (const bool for_suspects : {false, true}) {
    for (const int position : PositionsWithSpares(job.spec())) {
      const std::string old = job.allocation().placements(position).node();
      if (for_suspects ? old.empty() || !state.supply.hosts.at(old).suspect : !old.empty()) continue;
      const std::vector<pb::Placement> spares = BestSpares(state, job, SIZE_MAX);
      const auto spare = std::ranges::find_if(spares, [&](const pb::Placement& each) {
        return !HasNode(job.lent(), each.node()) && (!for_suspects || IsHealthy(state, each));
      });
      if (spare == spares.end()) break;
      Vacate(state, job, position);
      Node& node = state.nodes.at(spare->node());
      *job.mutable_allocation()->mutable_placements(position) = TakeOffSpare(state, job, node);
      node.jobs.insert(job.id());
      OnSparesChanged(state, job, node);
      EmitEvent(state, job, pb::Event::NOTICE,
                Format("its spare {} takes the place of {}", spare->node(),
                       job.attempt().replicas(position).node()));
    }
  }
}

bool CouldUseLentSpares(const pb::JobRecord& job) {
  if (job.lent().placements().empty()) return false;
  const auto is_vacant = [&](int position) { return IsGivenUp(job, position); };
  const auto vacant = std::ranges::count(job.allocation().placements(), "", &pb::Placement::node);
  const auto is_lent = [&](const pb::Placement& spare) { return HasNode(job.lent(), spare.node()); };
  return vacant > 0 && vacant == std::ranges::count_if(PositionsWithSpares(job.spec()), is_vacant) &&
         vacant <= std::ranges::count_if(job.spares().placements(), is_lent);
}

std::vector<uint64_t> BorrowersInTheWay(const State& state, const pb::JobRecord& job) {
  std::set<uint64_t> borrowers;
  for (const pb::Placement& spare : NeededSpares(state, job)) {
    for (const uint64_t id : BorrowersOf(state, job.id(), spare.node())) {
      if (state.jobs.at(id).preemptor() == 0) borrowers.insert(id);
    }
  }
  return {borrowers.begin(), borrowers.end()};
}

// What has just been saved may be the first of a checkpoint's files.
void PlanMove(State& state, const pb::JobRecord& job) {
  if (state.moves.Has(job.id()) || NodesToLeave(state, job).empty()) return;
  const pb::Replica& slowest = std::ranges::max(job.attempt().replicas(), {}, &pb::Replica::save_ms);
  state.moves.Set(job.id(), state.now.monotonic + Millis(slowest.save_ms()));
}

void OnMoveDue(State& state, pb::JobRecord& job) {
  const std::vector<std::string> nodes = NodesToLeave(state, job);
  const auto is_lent = [&](const pb::Placement& spare) { return HasNode(job.lent(), spare.node()); };
  if (nodes.empty() || std::ranges::any_of(BestSpares(state, job, nodes.size()), is_lent) ||
      OutcomeOf(job.spec(), job.attempt()).failure)
    return;
  job.mutable_attempt()->set_stop_reason(pb::Reason::EVICTED);
  job.mutable_attempt()->set_message(
      Format("it has saved, and moves off {}, which is {}", Join(nodes, " and "),
             state.nodes.at(nodes[0]).record.drained() ? "drained" : "suspect"));
  MarkChanged(state, job);
}

}  // namespace muster::core

#include "scheduler/policy/pass.h"

#include <algorithm>
#include <ranges>

#include "common/base/format.h"
#include "jobspec/model/spec.h"
#include "scheduler/policy/overtaking.h"
#include "scheduler/policy/preemption.h"

namespace muster::policy {
namespace {

constexpr size_t kMaxReservations = 8;
constexpr size_t kMaxNodeTries = 8;
// Of the groups that some node has enough free for.
constexpr size_t kMaxBackfillTries = 1000;

// Takes as much of the claim as is there, and tells whether that was all.
bool TakeClaim(const pb::Allocation& claim, FreeMap& free_map) {
  const NodeAllocations node_allocations = ToNodeAllocations(claim, free_map);
  bool is_whole = std::cmp_equal(node_allocations.size(), claim.placements_size()) &&
                  AmountOf(node_allocations) == AmountOf(claim);
  for (const NodeAllocation& node_allocation : node_allocations) {
    NodeFree& node_free = free_map[node_allocation.node];
    is_whole &= node_free.open && node_free.cpus >= node_allocation.cpus &&
                node_free.memory_mib >= node_allocation.memory_mib && node_free.HasGpusFor(node_allocation);
    node_free.Take(node_allocation);
  }
  return is_whole;
}

// With the nodes that are expected back, too.
FreeMap AfterLeavers(const QueueState& queue_state, FreeMap free_map) {
  for (size_t at = 0; at < free_map.size(); ++at) free_map[at].open = queue_state.idle()[at].open;
  for (const RunningJob* holder : queue_state.Yielding()) {
    if (holder->leaving) Give(free_map, holder->node_allocations);
  }
  return free_map;
}

FreeMap Narrowed(FreeMap free_map, const FreeMap& by) {
  for (size_t at = 0; at < free_map.size(); ++at) free_map[at].Narrow(by[at]);
  return free_map;
}

}  // namespace

std::vector<const RunningJob*> LeaversOn(const QueueState& queue_state,
                                         const NodeAllocations& node_allocations) {
  const auto is_there = [&](const NodeAllocation& node_allocation) {
    return std::ranges::count(node_allocations, node_allocation.node, &NodeAllocation::node) != 0;
  };
  std::vector<const RunningJob*> leavers;
  for (const RunningJob* holder : queue_state.Yielding()) {
    if (holder->leaving && std::ranges::any_of(holder->node_allocations, is_there)) leavers.push_back(holder);
  }
  return leavers;
}

FreeMap UnclaimedNodes(const QueueState& queue_state, const Supply& supply) {
  const FreeMap free = SnapshotFree(supply, Horizon::kNow);
  FreeMap settled = AfterLeavers(queue_state, free);
  for (const auto& [id, group] : queue_state.groups()) {
    if (group.claim) TakeClaim(*group.claim, settled);
  }
  return Narrowed(free, settled);
}

Pass::Pass(const QueueState& queue_state, const Supply& supply, Millis now)
    : queue_state_(queue_state),
      supply_(supply),
      now_(now),
      quotas_(queue_state, now),
      unclaimed_(queue_state.free_now()) {
  Run();
}

void Pass::Run() {
  if (HonourClaims()) return;
  preemptible_ = queue_state_.Yielding();
  std::erase_if(preemptible_, [](const RunningJob* holder) { return holder->leaving; });
  line_ = LineUp(queue_state_, quotas_);
  std::vector<QueueEntry> behind;
  for (size_t position = 0; position < line_.size(); ++position) {
    const QueueEntry& queue_entry = line_[position];
    const Group& group = *queue_entry.group;
    if (IsDeferred(group)) {
      // A job that the calendar holds back keeps its place at the head of the line.
      if (reservations_.empty() && group.not_before != kNever &&
          !queue_state_.calendar().OwnWindow(*group.shape, now_) && !quotas_.Check(group, group.amount))
        AddReservation(group);
    } else if (auto block = quotas_.Check(group, group.amount)) {
      barred_.emplace(&group, std::move(*block));
      quotas_.Await(group);
    } else if (!HasNoRival(group)) {
      behind.push_back(queue_entry);
    } else {
      LetShortJobOvertake(position);
      const QueueEntry& first = line_[position];
      if (TryToStart(*first.group) || TryToBorrow(*first.group) || TryToPreempt(first)) {
        if (decision_) decision_->overtakes = first.overtakes != nullptr || first.group->pinned_ahead_of_turn;
        return;
      }
      if (barred_.contains(first.group)) continue;
      AddReservation(*first.group);
      if (queue_state_.rules().order == Rules::Order::kFifo) return;
    }
  }
  if (!behind.empty()) Backfill(std::move(behind));
}

void Pass::LetShortJobOvertake(size_t position) {
  const std::span rest = std::span(line_).subspan(position);
  const auto expected_start = [this](const Group& group) {
    // A job that starts by preempting others would not count as one that has overtaken.
    if (!preemptible_.empty() || !HasNoRival(group)) return kNever;
    const Reservation reservation = PlanReservation(group);
    Millis start = reservation.awaited.empty() ? kNever : now_;
    for (const RunningJob* holder : reservation.awaited) start = std::max(start, holder->ExpectedEnd(now_));
    return start;
  };
  const size_t found = FindOvertaker(queue_state_, quotas_, rest, unclaimed_, expected_start, now_);
  if (found == 0 || !HasNoRival(*rest[found].group)) return;
  rest[found].overtakes = rest[0].group;
  std::ranges::rotate(rest.first(found + 1), rest.subspan(found).begin());
}

void Pass::Backfill(std::vector<QueueEntry> behind) {
  Amount most;
  for (const NodeFree& node_free : unclaimed_) {
    if (node_free.open)
      most = {std::max({most.milligpus, node_free.gpu_count * jobspec::kWholeGpu,
                        node_free.shared.empty() ? 0 : jobspec::kWholeGpu - 1}),
              std::max(most.cpus, node_free.cpus)};
  }
  const auto is_too_large = [&](const pb::RoleSpec& role) {
    return jobspec::Milligpus(role) > most.milligpus || role.cpus() > most.cpus;
  };
  std::erase_if(behind, [&](const QueueEntry& each) {
    return preemptible_.empty() && !MayBorrow(*each.group) &&
           std::ranges::any_of(each.group->shape->roles(), is_too_large);
  });
  SortForBackfill(queue_state_.rules(), behind);
  for (const QueueEntry& queue_entry : std::span(behind).first(std::min(behind.size(), kMaxBackfillTries))) {
    if (TryToStart(*queue_entry.group) || TryToBorrow(*queue_entry.group) || TryToPreempt(queue_entry))
      return;
  }
}

// A claim holds against every tier: victims have been stopped for it.
bool Pass::HonourClaims() {
  std::vector<const Group*> claimants;
  for (const auto& [id, group] : queue_state_.groups()) {
    if (group.claim) claimants.push_back(&group);
  }
  if (claimants.empty()) return false;
  settled_ = AfterLeavers(queue_state_, unclaimed_);
  for (const Group* group : claimants) {
    if (TakeClaim(*group->claim, settled_) && group->shortfall.empty() &&
        quotas_.Allows(*group, AmountOf(*group->claim)))
      continue;
    decision_ = {Decision::Kind::kDropClaim, group->first()};
    return true;
  }
  for (const Group* group : claimants) {
    FreeMap own = settled_;
    const NodeAllocations claim = ToNodeAllocations(*group->claim, own);
    Give(own, claim);
    own = Narrowed(unclaimed_, own);
    if (Start(*group, PlaceNow(*group, own))) return true;
    // All of it is free, and yet it does not suit: the rules or the labels have changed.
    if (!TakeClaim(*group->claim, own) || !LeaversOn(queue_state_, claim).empty()) continue;
    decision_ = {Decision::Kind::kDropClaim, group->first()};
    return true;
  }
  unclaimed_ = Narrowed(std::move(unclaimed_), settled_);
  return false;
}

const Demand& Pass::DemandOf(const Group& group) const {
  if (queue_state_.calendar().empty()) return *group.demand;
  std::shared_ptr<const Demand>& demand = demands_[&group];
  if (!demand) demand = queue_state_.DemandAt(group, now_);
  return *demand;
}

// A job that the reservation's own could preempt is never in its way, and nor is one on nodes that the
// calendar has set aside for it.
bool Pass::IsInTheWay(const Reservation& reservation, const Group& group) const {
  const bool would_yield =
      group.shape->preemptible() && reservation.tier > Tier{true, group.shape->priority(), false};
  const bool has_own_nodes = group.shape->reservation() != reservation.group->shape->reservation() &&
                             queue_state_.calendar().OwnWindow(*group.shape, now_);
  return reservation.group != &group && group.EndIfStarted(now_) > reservation.until && !would_yield &&
         !has_own_nodes;
}

FreeMap Pass::OpenTo(const Group& group) const {
  FreeMap free_map = unclaimed_;
  for (const Reservation& reservation : reservations_) {
    if (!IsInTheWay(reservation, group)) continue;
    for (const auto& [at, node_free] : reservation.free_map) free_map[at].Narrow(node_free);
  }
  return free_map;
}

Preferences Pass::PreferencesOf(const Group& group) const {
  const Rules& rules = queue_state_.rules();
  return {.topology = rules.topology, .must_stay_together = now_ < group.TogetherUntil(rules)};
}

bool Pass::TryToStart(const Group& group) {
  if (!MightFit(*group.demand, unclaimed_) || !MightFit(DemandOf(group), unclaimed_)) return false;
  if (reservations_.empty()) return Start(group, PlaceNow(group, unclaimed_));
  const FreeMap open = OpenTo(group);
  if (reservations_.size() == 1 && !reservations_[0].before.empty() && IsInTheWay(reservations_[0], group) &&
      (reservations_[0].has_alternatives || MightFit(DemandOf(group), open)) &&
      StartBesideReservation(group)) {
    return true;
  }
  if (Start(group, PlaceNow(group, open))) return true;
  for (Reservation& reservation : reservations_) {
    reservation.has_turned_away |=
        IsInTheWay(reservation, group) && std::ranges::any_of(reservation.free_map, [&](const auto& entry) {
          return DemandOf(group).MayUse(entry.first, unclaimed_[entry.first]);
        });
  }
  return false;
}

bool Pass::MayBorrow(const Group& group) const {
  return !supply_.spares.empty() && group.shape->preemptible() && group.shape->spares() == 0;
}

// No reservation counts on a spare before its owner's end, and a borrower is an ordinary preemptible job
// then.
bool Pass::TryToBorrow(const Group& group) {
  if (!MayBorrow(group)) return false;
  if (lendable_.empty()) lendable_ = SnapshotLendable(supply_);
  if (!Start(group, PlaceNow(group, lendable_)) || !decision_) return false;
  for (pb::Placement& placement : *decision_->allocation.mutable_placements())
    placement.set_lender(supply_.spares.at(placement.node()).owner);
  return true;
}

// On the nodes that suit it best, of those that leave the first in line some place at its time.
bool Pass::StartBesideReservation(const Group& group) {
  const Reservation& reservation = reservations_[0];
  FreeMap free_map = unclaimed_;
  for (size_t tries = 0; tries < kMaxNodeTries; ++tries) {
    const std::optional<NodeAllocations> node_allocations = PlaceNow(group, free_map);
    if (!node_allocations) return false;
    FreeMap then = reservation.before;
    Take(then, *node_allocations);
    if (Place(*reservation.demand, then, PreferencesOf(*reservation.group)))
      return Start(group, node_allocations);
    for (const NodeAllocation& node_allocation : *node_allocations)
      free_map[node_allocation.node].open = false;
  }
  return false;
}

std::optional<NodeAllocations> Pass::PlaceNow(const Group& group, const FreeMap& free_map) const {
  if (!MightFit(DemandOf(group), free_map)) return std::nullopt;
  Preferences preferences = PreferencesOf(group);
  std::vector<Millis> busy_until;
  const auto has_jobs_and_room = [&](size_t at) {
    return free_map[at].placement_count > 0 && DemandOf(group).MayUse(at, free_map[at]);
  };
  if (queue_state_.rules().order == Rules::Order::kFair &&
      std::ranges::any_of(std::views::iota(size_t{0}, free_map.size()), has_jobs_and_room)) {
    busy_until.assign(free_map.size(), now_);
    for (const auto& [job, holder] : queue_state_.holders()) {
      const Millis end = holder.ExpectedEnd(now_);
      for (const NodeAllocation& node_allocation : holder.node_allocations)
        busy_until[node_allocation.node] = std::max(busy_until[node_allocation.node], end);
    }
    preferences.end = std::min(now_ + group.expected, kNever);
    preferences.busy_until = busy_until;
  }
  return Place(DemandOf(group), free_map, preferences);
}

bool Pass::Start(const Group& group, const std::optional<NodeAllocations>& node_allocations) {
  if (!node_allocations || !IsWithinQuota(group, *node_allocations)) return false;
  decision_ = {Decision::Kind::kStart, group.first(), ToAllocation(*node_allocations, unclaimed_)};
  return true;
}

// On larger nodes a job may get more than it would on the idle cluster.
bool Pass::IsWithinQuota(const Group& group, const NodeAllocations& node_allocations) {
  if (quotas_.Allows(group, AmountOf(node_allocations))) return true;
  if (auto block = quotas_.Check(group, AmountOf(node_allocations)))
    barred_.emplace(&group, std::move(*block));
  return false;
}

bool Pass::TryToPreempt(const QueueEntry& queue_entry) {
  const Group& group = *queue_entry.group;
  std::vector<const RunningJob*> candidates;
  std::ranges::copy_if(preemptible_, std::back_inserter(candidates), [&](const RunningJob* holder) {
    return MayPreempt(queue_entry.tier, *holder, quotas_);
  });
  if (candidates.empty()) return false;
  if (settled_.empty()) settled_ = AfterLeavers(queue_state_, unclaimed_);
  FreeMap free_map = settled_;
  // Nobody is stopped for a job that would fit once the nodes are back.
  if (Place(DemandOf(group), free_map, PreferencesOf(group)) &&
      !Place(DemandOf(group), unclaimed_, PreferencesOf(group)))
    return false;
  for (size_t at = 0; at < free_map.size(); ++at) free_map[at].open = unclaimed_[at].open;
  for (const Reservation& reservation : reservations_) {
    if (!IsInTheWay(reservation, group)) continue;
    for (const auto& [at, node_free] : reservation.free_map) free_map[at].open = false;
  }
  Preferences preferences = PreferencesOf(group);
  preferences.present = &unclaimed_;
  auto eviction =
      ChooseVictims(DemandOf(group), std::move(free_map), std::move(candidates), preferences, now_);
  if (!eviction || !IsWithinQuota(group, eviction->claim)) return false;
  decision_ = {Decision::Kind::kPreempt, group.first(), ToAllocation(eviction->claim, unclaimed_),
               std::move(eviction->victims)};
  return true;
}

// Jobs that need different nodes each get a reservation.
bool Pass::HasNoRival(const Group& group) const {
  if (reservations_.empty()) return true;
  if (!has_uncontested_ || reservations_.size() == kMaxReservations) return false;
  const Reservation& first = reservations_[0];
  if (!IsDeferred(*first.group) || !IsInTheWay(first, group))
    return Place(DemandOf(group), uncontested_).has_value();
  FreeMap free_map = uncontested_;
  for (const auto& [at, node_free] : first.free_map) free_map[at].Narrow(node_free);
  return Place(DemandOf(group), free_map).has_value();
}

Reservation Pass::PlanReservation(const Group& group) {
  if (settled_.empty()) settled_ = AfterLeavers(queue_state_, unclaimed_);
  if (uncontested_.empty()) uncontested_ = queue_state_.idle();
  FreeMap future = settled_;
  for (size_t at = 0; at < future.size(); ++at) future[at].open = uncontested_[at].open;
  Preferences preferences = PreferencesOf(group);
  preferences.present = &unclaimed_;
  return Reserve(queue_state_, quotas_, group, std::move(future), preferences, now_);
}

void Pass::AddReservation(const Group& group) {
  reservations_.push_back(PlanReservation(group));
  // Until the calendar lets it start, the jobs behind it need their own reservations.
  if (IsDeferred(group)) return;
  if (PreferencesOf(group).must_stay_together)
    reservations_.back().until =
        std::min(reservations_.back().until, group.TogetherUntil(queue_state_.rules()));
  quotas_.Promise(group);
  for (size_t at = 0; at < uncontested_.size(); ++at)
    uncontested_[at].open &= !DemandOf(group).MayUse(at, uncontested_[at]);
  has_uncontested_ = std::ranges::any_of(uncontested_, &NodeFree::open);
}

const Reservation* Pass::ReservationOf(const Group& group) const {
  const auto found = std::ranges::find(reservations_, &group, &Reservation::group);
  return found == reservations_.end() ? nullptr : &*found;
}

void Pass::SaveHints(QueueState& queue_state) const {
  if (queue_state.rules().order != Rules::Order::kFair) return;
  std::set<const Group*> overtaken;
  std::set<const Group*> overtaking;
  for (const QueueEntry& queue_entry : line_) {
    if (queue_entry.overtakes == nullptr) continue;
    overtaken.insert(queue_entry.overtakes);
    overtaking.insert(queue_entry.group);
  }
  for (auto& [id, group] : queue_state.groups()) {
    const Reservation* reservation = ReservationOf(group);
    if (!group.first_since && (reservation != nullptr || overtaken.contains(&group)))
      group.first_since = now_;
    if (reservation == nullptr) continue;
    group.pinned_first |= reservation->has_turned_away;
    group.pinned_ahead_of_turn |= group.pinned_first && overtaking.contains(&group);
    group.kept_nodes.clear();
    for (const auto& [at, node_free] : reservation->free_map) group.kept_nodes.push_back(at);
  }
}

std::string Pass::WhyDeferred(const Group& group) const {
  const Calendar& calendar = queue_state_.calendar();
  const std::optional<Window> own = calendar.OwnWindow(*group.shape, now_);
  if (own && own->start > now_) return Format("waiting for {} to begin", TitleOf(*own->reservation));
  std::vector<Window> ahead = calendar.WindowsAhead(*group.shape, now_);
  // Only a window that takes a node which the job could have is in its way.
  std::erase_if(ahead, [&](const Window& window) {
    const FreeMap& idle = queue_state_.idle();
    for (size_t at = 0; at < idle.size(); ++at) {
      const std::string& node = *idle[at].name;
      if (calendar.PartOf(*window.reservation, node) != nullptr && group.demand->MayUse(at, idle[at]) &&
          (!own || calendar.PartOf(*own->reservation, node) != nullptr))
        return false;
    }
    return true;
  });
  if (ahead.empty()) return "its reservation has too little in service for it";
  // The one at whose end the job can start, or else one that repeats, is the one that matters.
  const Window& window = *std::ranges::min_element(ahead, {}, [&](const Window& each) {
    return group.not_before == kNever ? each.reservation->repeat_s() == 0 : each.end != group.not_before;
  });
  const std::string title = TitleOf(*window.reservation);
  const bool is_unlimited = group.shape->time_limit_s() == 0;
  if (group.not_before == kNever) {
    return Format("{} it does not fit between the windows of {}; give it a{} time limit",
                  is_unlimited ? "without a time limit" : "with its time limit", title,
                  is_unlimited ? "" : " shorter");
  }
  if (window.start <= now_) return Format("waiting for {} to end", title);
  return is_unlimited ? Format("it has no time limit, and {} begins within {}", title,
                               FormatDuration(kNoticeForUnlimited))
                      : Format("its time limit would run into {}", title);
}

Wait Pass::WaitOf(const Group& group) const {
  if (!group.shortfall.empty()) return {pb::Reason::WAITING_FOR_NODES, group.shortfall};
  if (group.claim) return {pb::Reason::RESOURCES, "waiting for the jobs that it has preempted to stop"};
  if (IsDeferred(group)) return {pb::Reason::RESERVATION, WhyDeferred(group)};
  if (const auto block = barred_.find(&group); block != barred_.end())
    return {pb::Reason::QUOTA, block->second.message};
  if (ReservationOf(group) == nullptr) return {pb::Reason::PRIORITY, kBehindOthers};
  return {pb::Reason::RESOURCES,
          Format("first in line for {}{}", jobspec::DescribeRequest(*group.shape),
                 PreferencesOf(group).must_stay_together ? ", within one rack until its topology_wait is over"
                                                         : "")};
}

}  // namespace muster::policy

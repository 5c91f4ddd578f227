#include "scheduler/policy/pass.h"

#include <algorithm>

#include "common/format.h"
#include "jobspec/model/spec.h"
#include "scheduler/policy/preemption.h"

namespace muster::policy {
namespace {

constexpr size_t kMaxReservations = 8;
constexpr size_t kMaxNodeTries = 8;
// Of the groups that some node has enough free for.
constexpr size_t kMaxBackfillTries = 1000;

// Takes as much of the claim as is there, and tells whether that was all.
bool TakeClaim(const pb::Allocation& claim, Rooms& rooms) {
  const Slots slots = ToSlots(claim, rooms);
  bool is_whole = std::cmp_equal(slots.size(), claim.placements_size()) && AmountOf(slots) == AmountOf(claim);
  for (const Slot& slot : slots) {
    Room& room = rooms[slot.room];
    is_whole &= room.open && room.cpus >= slot.cpus && room.memory_mib >= slot.memory_mib &&
                (slot.gpus & ~room.gpus).none();
    room.Take(slot);
  }
  return is_whole;
}

// With the nodes that are expected back, too.
Rooms AfterLeavers(const Board& board, Rooms rooms) {
  for (size_t at = 0; at < rooms.size(); ++at) rooms[at].open = board.idle()[at].open;
  for (const Holder* holder : board.Yielding()) {
    if (holder->leaving) Give(rooms, holder->slots);
  }
  return rooms;
}

Rooms Narrowed(Rooms rooms, const Rooms& by) {
  for (size_t at = 0; at < rooms.size(); ++at) rooms[at].Narrow(by[at]);
  return rooms;
}

}  // namespace

std::vector<const Holder*> LeaversOn(const Board& board, const Slots& slots) {
  const auto is_there = [&](const Slot& slot) {
    return std::ranges::count(slots, slot.room, &Slot::room) != 0;
  };
  std::vector<const Holder*> leavers;
  for (const Holder* holder : board.Yielding()) {
    if (holder->leaving && std::ranges::any_of(holder->slots, is_there)) leavers.push_back(holder);
  }
  return leavers;
}

Rooms UnclaimedRooms(const Board& board, const Supply& supply) {
  const Rooms free = Survey(supply, Horizon::kNow);
  Rooms settled = AfterLeavers(board, free);
  for (const auto& [id, group] : board.groups()) {
    if (group.claim) TakeClaim(*group.claim, settled);
  }
  return Narrowed(free, settled);
}

Pass::Pass(const Board& board, const Supply& supply, Millis now)
    : board_(board), now_(now), quotas_(board, now), unclaimed_(Survey(supply, Horizon::kNow)) {
  Run();
}

void Pass::Run() {
  if (HonourClaims()) return;
  preemptible_ = board_.Yielding();
  std::erase_if(preemptible_, [](const Holder* holder) { return holder->leaving; });
  line_ = LineUp(board_, quotas_, now_);
  std::vector<Contender> behind;
  for (const Contender& contender : line_) {
    const Group& group = *contender.group;
    if (auto bar = quotas_.Check(group, group.amount)) {
      barred_.emplace(&group, std::move(*bar));
      quotas_.Await(group);
    } else if (!HasNoRival(group)) {
      behind.push_back(contender);
    } else if (TryToStart(group) || TryToPreempt(contender)) {
      return;
    } else if (!barred_.contains(&group)) {
      AddReservation(group);
      if (board_.rules().order == Rules::Order::kFifo) return;
    }
  }
  if (behind.empty()) return;
  Amount most;
  for (const Room& room : unclaimed_) {
    if (room.open) most = {std::max(most.gpus, room.gpu_count), std::max(most.cpus, room.cpus)};
  }
  const auto is_too_large = [&](const pb::RoleSpec& role) {
    return role.gpus() > most.gpus || role.cpus() > most.cpus;
  };
  std::erase_if(behind, [&](const Contender& each) {
    return preemptible_.empty() && std::ranges::any_of(each.group->shape->roles(), is_too_large);
  });
  SortForBackfill(board_.rules(), behind);
  for (const Contender& contender : std::span(behind).first(std::min(behind.size(), kMaxBackfillTries))) {
    if (TryToStart(*contender.group) || TryToPreempt(contender)) return;
  }
}

// A claim holds against every tier: victims have been stopped for it.
bool Pass::HonourClaims() {
  std::vector<const Group*> claimants;
  for (const auto& [id, group] : board_.groups()) {
    if (group.claim) claimants.push_back(&group);
  }
  if (claimants.empty()) return false;
  settled_ = AfterLeavers(board_, unclaimed_);
  for (const Group* group : claimants) {
    if (TakeClaim(*group->claim, settled_) && group->shortfall.empty() &&
        quotas_.Allows(*group, AmountOf(*group->claim)))
      continue;
    decision_ = {Decision::Kind::kDropClaim, group->first()};
    return true;
  }
  for (const Group* group : claimants) {
    Rooms own = settled_;
    const Slots claim = ToSlots(*group->claim, own);
    Give(own, claim);
    own = Narrowed(unclaimed_, own);
    if (Start(*group, PlaceNow(*group, own))) return true;
    // All of it is free, and yet it does not suit: the rules or the labels have changed.
    if (!TakeClaim(*group->claim, own) || !LeaversOn(board_, claim).empty()) continue;
    decision_ = {Decision::Kind::kDropClaim, group->first()};
    return true;
  }
  unclaimed_ = Narrowed(std::move(unclaimed_), settled_);
  return false;
}

// A job that the reservation's own could preempt is never in its way.
bool Pass::IsInTheWay(const Reservation& reservation, const Group& group) const {
  const bool would_yield =
      group.shape->preemptible() && reservation.tier > Tier{true, group.shape->priority(), false};
  return reservation.group != &group && group.EndIfStarted(now_) > reservation.until && !would_yield;
}

Rooms Pass::OpenTo(const Group& group) const {
  Rooms rooms = unclaimed_;
  for (const Reservation& reservation : reservations_) {
    if (!IsInTheWay(reservation, group)) continue;
    for (const auto& [at, room] : reservation.rooms) rooms[at].Narrow(room);
  }
  return rooms;
}

Preferences Pass::PreferencesOf(const Group& group) const {
  const Rules& rules = board_.rules();
  return {.topology = rules.topology, .must_stay_together = now_ < group.TogetherUntil(rules)};
}

bool Pass::TryToStart(const Group& group) {
  if (!MightFit(*group.demand, unclaimed_)) return false;
  const Rooms open = OpenTo(group);
  if (reservations_.size() == 1 && !reservations_[0].before.empty() && IsInTheWay(reservations_[0], group) &&
      (reservations_[0].has_alternatives || MightFit(*group.demand, open)) && StartBesideReservation(group)) {
    return true;
  }
  if (Start(group, PlaceNow(group, open))) return true;
  for (Reservation& reservation : reservations_) {
    reservation.has_turned_away |=
        IsInTheWay(reservation, group) && std::ranges::any_of(reservation.rooms, [&](const auto& entry) {
          return group.demand->MayUse(entry.first, unclaimed_[entry.first]);
        });
  }
  return false;
}

// On the nodes that suit it best, of those that leave the first in line some place at its time.
bool Pass::StartBesideReservation(const Group& group) {
  const Reservation& reservation = reservations_[0];
  Rooms rooms = unclaimed_;
  for (size_t tries = 0; tries < kMaxNodeTries; ++tries) {
    const std::optional<Slots> slots = PlaceNow(group, rooms);
    if (!slots) return false;
    Rooms then = reservation.before;
    Take(then, *slots);
    if (Place(*reservation.group->demand, then, PreferencesOf(*reservation.group)))
      return Start(group, slots);
    for (const Slot& slot : *slots) rooms[slot.room].open = false;
  }
  return false;
}

std::optional<Slots> Pass::PlaceNow(const Group& group, const Rooms& rooms) const {
  if (!MightFit(*group.demand, rooms)) return std::nullopt;
  Preferences preferences = PreferencesOf(group);
  std::vector<Millis> busy_until;
  if (board_.rules().order == Rules::Order::kFair) {
    busy_until.assign(rooms.size(), now_);
    for (const auto& [job, holder] : board_.holders()) {
      for (const Slot& slot : holder.slots)
        busy_until[slot.room] = std::max(busy_until[slot.room], holder.end);
    }
    preferences.end = group.EndIfStarted(now_);
    preferences.busy_until = busy_until;
  }
  return Place(*group.demand, rooms, preferences);
}

bool Pass::Start(const Group& group, const std::optional<Slots>& slots) {
  if (!slots || !IsWithinQuota(group, *slots)) return false;
  decision_ = {Decision::Kind::kStart, group.first(), ToAllocation(*slots, unclaimed_)};
  return true;
}

// On larger nodes a job may get more than it would on the idle cluster.
bool Pass::IsWithinQuota(const Group& group, const Slots& slots) {
  if (quotas_.Allows(group, AmountOf(slots))) return true;
  if (auto bar = quotas_.Check(group, AmountOf(slots))) barred_.emplace(&group, std::move(*bar));
  return false;
}

bool Pass::TryToPreempt(const Contender& contender) {
  const Group& group = *contender.group;
  std::vector<const Holder*> candidates;
  std::ranges::copy_if(preemptible_, std::back_inserter(candidates),
                       [&](const Holder* holder) { return MayPreempt(contender.tier, *holder, quotas_); });
  if (candidates.empty()) return false;
  if (settled_.empty()) settled_ = AfterLeavers(board_, unclaimed_);
  Rooms rooms = settled_;
  // Nobody is stopped for a job that would fit once the nodes are back.
  if (Place(*group.demand, rooms, PreferencesOf(group)) &&
      !Place(*group.demand, unclaimed_, PreferencesOf(group)))
    return false;
  for (size_t at = 0; at < rooms.size(); ++at) rooms[at].open = unclaimed_[at].open;
  for (const Reservation& reservation : reservations_) {
    if (!IsInTheWay(reservation, group)) continue;
    for (const auto& [at, room] : reservation.rooms) rooms[at].open = false;
  }
  Preferences preferences = PreferencesOf(group);
  preferences.present = &unclaimed_;
  auto eviction = ChooseVictims(*group.demand, std::move(rooms), std::move(candidates), preferences, now_);
  if (!eviction || !IsWithinQuota(group, eviction->claim)) return false;
  decision_ = {Decision::Kind::kPreempt, group.first(), ToAllocation(eviction->claim, unclaimed_),
               std::move(eviction->victims)};
  return true;
}

// Jobs that need different nodes each get a reservation.
bool Pass::HasNoRival(const Group& group) const {
  return reservations_.empty() ||
         (has_uncontested_ && reservations_.size() < kMaxReservations && Place(*group.demand, uncontested_));
}

void Pass::AddReservation(const Group& group) {
  if (settled_.empty()) settled_ = AfterLeavers(board_, unclaimed_);
  if (uncontested_.empty()) uncontested_ = board_.idle();
  Rooms future = settled_;
  for (size_t at = 0; at < future.size(); ++at) future[at].open = uncontested_[at].open;
  Preferences preferences = PreferencesOf(group);
  preferences.present = &unclaimed_;
  reservations_.push_back(Reserve(board_, quotas_, group, std::move(future), preferences, now_));
  if (preferences.must_stay_together)
    reservations_.back().until = std::min(reservations_.back().until, group.TogetherUntil(board_.rules()));
  quotas_.Promise(group);
  for (size_t at = 0; at < uncontested_.size(); ++at)
    uncontested_[at].open &= !group.demand->MayUse(at, uncontested_[at]);
  has_uncontested_ = std::ranges::any_of(uncontested_, &Room::open);
}

const Reservation* Pass::ReservationOf(const Group& group) const {
  const auto found = std::ranges::find(reservations_, &group, &Reservation::group);
  return found == reservations_.end() ? nullptr : &*found;
}

void Pass::Teach(Board& board) const {
  if (board.rules().order != Rules::Order::kFair) return;
  for (auto& [id, group] : board.groups()) {
    const Reservation* reservation = ReservationOf(group);
    if (reservation == nullptr) continue;
    group.insists |= reservation->has_turned_away;
    group.kept_rooms.clear();
    for (const auto& [at, room] : reservation->rooms) group.kept_rooms.push_back(at);
  }
}

Wait Pass::WaitOf(const Group& group) const {
  if (!group.shortfall.empty()) return {pb::Reason::WAITING_FOR_NODES, group.shortfall};
  if (group.claim) return {pb::Reason::RESOURCES, "waiting for the jobs that it has preempted to stop"};
  if (const auto bar = barred_.find(&group); bar != barred_.end())
    return {pb::Reason::QUOTA, bar->second.message};
  if (ReservationOf(group) == nullptr) return {pb::Reason::PRIORITY, kBehindOthers};
  return {pb::Reason::RESOURCES,
          Format("first in line for {}{}", jobspec::DescribeRequest(*group.shape),
                 PreferencesOf(group).must_stay_together ? ", within one rack until its topology_wait is over"
                                                         : "")};
}

}  // namespace muster::policy

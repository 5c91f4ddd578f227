#include "scheduler/policy/policy.h"

#include "scheduler/policy/growth.h"
#include "scheduler/policy/placement.h"

namespace muster::policy {
namespace {

// Time alone changes the order, and the guesses.
constexpr Millis kPassInterval = std::chrono::seconds(5);

}  // namespace

void Policy::Enqueue(const Application& application) {
  const bool is_new = board_.GroupOf(application.job) == nullptr;
  Changed(board_.Enqueue(application));
  if (!is_new) return;
  untold_.insert(application.job);
  ++version_;
}

void Policy::Dequeue(uint64_t job) {
  if (board_.GroupOf(job) == nullptr) return;
  untold_.erase(job);
  Changed(board_.Dequeue(job));
  ++version_;
}

void Policy::Release(uint64_t job, Millis now) {
  board_.Release(job, now);
  Changed(true);
}

void Policy::SetRules(Rules rules) {
  board_.SetRules(std::move(rules));
  amounts_.clear();
  Changed(true);
}

void Policy::Changed(bool needs_pass) {
  version_ += needs_pass ? 1 : 0;
  needs_pass_ |= needs_pass;
}

std::optional<Decision> Policy::Next(const Supply& supply, Millis now) {
  Changed(std::exchange(room_version_, supply.room_version) != supply.room_version);
  if (board_.groups().empty()) return std::nullopt;
  if (needs_pass_ || std::chrono::abs(now - last_pass_) >= kPassInterval) {
    board_.Refresh(supply, now);
    const Pass pass(board_, supply, now);
    if (std::optional<Decision> decision = pass.decision()) {
      if (decision->kind == Decision::Kind::kStart) Dequeue(decision->job);
      Changed(true);
      return decision;
    }
    Learn(pass);
    needs_pass_ = false;
    last_pass_ = now;
  }
  if (untold_.empty()) return std::nullopt;
  const uint64_t job = untold_.extract(untold_.begin()).value();
  return Decision{.job = job, .wait = WhyWaits(job)};
}

void Policy::Learn(const Pass& pass) {
  for (auto& [id, group] : board_.groups()) {
    Wait wait = pass.WaitOf(group);
    if (wait != group.wait || group.told != group.first()) untold_.insert(group.first());
    group.wait = std::move(wait);
    group.told = group.first();
  }
  pass.Teach(board_);
}

std::optional<pb::Allocation> Policy::Refill(const pb::JobSpec& spec, const pb::Allocation& held,
                                             const Supply& supply, Millis now) {
  if (std::ranges::count(held.placements(), "", &pb::Placement::node) == 0) return held;
  // Many jobs may lose their nodes at once, and each loss outdates the board.
  const bool has_claims =
      std::ranges::any_of(board_.groups(), [](const auto& entry) { return entry.second.claim.has_value(); });
  if (has_claims) board_.Refresh(supply, now);
  const Rooms rooms = has_claims ? UnclaimedRooms(board_, supply) : Survey(supply, Horizon::kNow);
  return policy::Refill(Demand(spec, rules(), rooms), rooms, held, {.topology = rules().topology});
}

pb::Allocation Policy::FindMore(const std::string& user, const pb::JobSpec& spec, const pb::Allocation& held,
                                const Supply& supply, Millis now) {
  board_.Refresh(supply, now);
  return policy::FindMore(board_, UnclaimedRooms(board_, supply), user, spec, held, now);
}

std::optional<Amount> Policy::AmountIfAlone(const pb::JobSpec& spec, const Supply& supply) const {
  constexpr size_t kKeptShapes = 1000;
  if (std::exchange(amounts_version_, supply.hosts_version) != supply.hosts_version ||
      amounts_.size() > kKeptShapes)
    amounts_.clear();
  const auto [entry, is_new] = amounts_.try_emplace(NeedsOf(spec));
  if (const auto allocation = is_new ? Place(spec, supply, Horizon::kEver, rules()) : std::nullopt)
    entry->second = AmountOf(*allocation);
  return entry->second;
}

const Wait& Policy::WhyWaits(uint64_t job) const {
  static const Wait none;
  static const Wait behind{pb::Reason::PRIORITY, kBehindOthers};
  const Group* group = board_.GroupOf(job);
  if (group == nullptr) return none;
  return group->wait.reason == pb::Reason::RESOURCES && group->told != job ? behind : group->wait;
}

}  // namespace muster::policy

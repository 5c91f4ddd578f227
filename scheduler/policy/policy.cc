#include "scheduler/policy/policy.h"

#include "scheduler/policy/growth.h"
#include "scheduler/policy/placement.h"

namespace muster::policy {
namespace {

// Time alone changes the order, and the guesses.
constexpr Millis kPassInterval = std::chrono::seconds(5);

}  // namespace

void Policy::Enqueue(const PendingJob& pending) {
  const bool is_new = queue_state_.GroupOf(pending.job) == nullptr;
  Changed(queue_state_.Enqueue(pending));
  if (!is_new) return;
  needs_reason_.insert(pending.job);
  ++version_;
}

void Policy::Dequeue(uint64_t job) {
  if (queue_state_.GroupOf(job) == nullptr) return;
  needs_reason_.erase(job);
  Changed(queue_state_.Dequeue(job));
  ++version_;
}

void Policy::Release(uint64_t job, Millis now) {
  queue_state_.Release(job, now);
  Changed(true);
}

void Policy::SetRules(Rules rules) {
  queue_state_.SetRules(std::move(rules));
  amounts_.clear();
  Changed(true);
}

void Policy::SetCalendar(Calendar calendar) {
  queue_state_.SetCalendar(std::move(calendar));
  Changed(true);
}

std::vector<uint64_t> Policy::FirstInLine() const {
  std::vector<uint64_t> jobs;
  std::ranges::copy_if(first_in_line_, std::back_inserter(jobs), [&](uint64_t job) {
    const Group* group = queue_state_.GroupOf(job);
    return group != nullptr && group->pinned_first;
  });
  return jobs;
}

void Policy::KeepFirst(uint64_t job) {
  for (auto& [id, group] : queue_state_.groups()) {
    if (group.first() != job) continue;
    group.pinned_first = true;
    first_in_line_.push_back(job);
    Changed(true);
  }
}

void Policy::Changed(bool needs_pass) {
  version_ += needs_pass ? 1 : 0;
  needs_pass_ |= needs_pass;
}

std::optional<Decision> Policy::Next(const Supply& supply, Millis now) {
  Changed(std::exchange(free_version_, supply.free_version) != supply.free_version);
  if (queue_state_.groups().empty()) return std::nullopt;
  if (needs_pass_ || std::chrono::abs(now - last_pass_) >= kPassInterval) {
    queue_state_.Refresh(supply, now);
    const Pass pass(queue_state_, supply, now);
    if (std::optional<Decision> decision = pass.decision()) {
      if (decision->kind == Decision::Kind::kStart) Dequeue(decision->job);
      Changed(true);
      return decision;
    }
    RecordPassResults(pass);
    needs_pass_ = false;
    last_pass_ = now;
  }
  if (needs_reason_.empty()) return std::nullopt;
  const uint64_t job = needs_reason_.extract(needs_reason_.begin()).value();
  return Decision{.job = job, .wait = WhyWaits(job)};
}

void Policy::RecordPassResults(const Pass& pass) {
  for (auto& [id, group] : queue_state_.groups()) {
    Wait wait = pass.WaitOf(group);
    if (wait != group.wait || group.wait_computed_for != group.first()) needs_reason_.insert(group.first());
    group.wait = std::move(wait);
    group.wait_computed_for = group.first();
  }
  pass.SaveHints(queue_state_);
  first_in_line_.clear();
  for (const auto& [id, group] : queue_state_.groups()) {
    if (group.pinned_first) first_in_line_.push_back(group.first());
  }
}

std::optional<pb::Allocation> Policy::Refill(const std::string& user, const pb::JobSpec& spec,
                                             const pb::Allocation& held, const Supply& supply, Millis now) {
  if (!calendar().AllowsStart(spec, held, now)) return std::nullopt;
  if (std::ranges::count(held.placements(), "", &pb::Placement::node) == 0) return held;
  // Many jobs may lose their nodes at once, and each loss makes a Refresh costly, so refresh only for claims
  // and quotas.
  const bool has_claims = std::ranges::any_of(
      queue_state_.groups(), [](const auto& entry) { return entry.second.claim.has_value(); });
  if (has_claims || !rules().projects.empty() || !rules().users.empty()) queue_state_.Refresh(supply, now);
  const FreeMap free_map =
      has_claims ? UnclaimedNodes(queue_state_, supply) : SnapshotFree(supply, Horizon::kNow);
  const Demand demand(Demand(spec, rules(), free_map), calendar().FencesFor(spec, now, free_map));
  auto whole = policy::Refill(demand, free_map, held, {.topology = rules().topology});
  if (!whole) return std::nullopt;
  // Other jobs may have taken the share of its lost replicas.
  const Group group{.account_key = {spec.project(), user}, .shape = std::make_shared<pb::JobSpec>(spec)};
  return Quotas(queue_state_, now).Allows(group, AmountOf(*whole) - AmountOf(held)) ? whole : std::nullopt;
}

pb::Allocation Policy::FindMore(const std::string& user, const pb::JobSpec& spec, const pb::Allocation& held,
                                const Supply& supply, Millis now) {
  queue_state_.Refresh(supply, now);
  return policy::FindMore(queue_state_, UnclaimedNodes(queue_state_, supply), user, spec, held, now);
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
  const Group* group = queue_state_.GroupOf(job);
  if (group == nullptr) return none;
  return group->wait.reason == pb::Reason::RESOURCES && group->wait_computed_for != job ? behind
                                                                                        : group->wait;
}

}  // namespace muster::policy

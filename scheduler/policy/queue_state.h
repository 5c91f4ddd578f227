// All that the policy knows: who waits, who holds what, and who has used how much.
// Times are on the wall clock, which steers only order and estimates.
#pragma once

#include <memory>
#include <optional>
#include <unordered_map>

#include "scheduler/policy/demand.h"
#include "scheduler/policy/ledger.h"

namespace muster::policy {

// The end of a job without a time limit. Sums with it do not overflow.
inline constexpr Millis kNever = Millis::max() / 4;

struct PendingJob {
  uint64_t job = 0;
  std::string user;
  // These two need to live only during the call.
  const pb::JobSpec* spec = nullptr;
  Millis submitted{};
  // How many times it will start, if it is an array.
  uint32_t count = 1;
  const pb::Allocation* claim = nullptr;
};

struct RunningJobInput {
  uint64_t job = 0;
  std::string user;
  // These two must live until the job is released.
  const pb::JobSpec* spec = nullptr;
  const pb::Allocation* allocation = nullptr;
  // What it has used since then is in no record yet.
  Millis since{};
  Millis started{};
  // The work since then would be lost.
  Millis saved{};
  // It is being stopped, and will keep nothing.
  bool leaving = false;

  bool operator==(const RunningJobInput&) const = default;
};

// With only what the policy reads.
pb::JobSpec ShapeOf(const pb::JobSpec& spec);
// Equal for jobs that fit in the same places.
std::string NeedsOf(const pb::JobSpec& spec);
// The longest that it can run, or kNever.
Millis LengthOf(const pb::JobSpec& spec);

struct RunningJob : RunningJobInput {
  [[nodiscard]] AccountKey account_key() const { return {spec->project(), user}; }
  [[nodiscard]] double LostWork(Millis now) const {
    return amount.weight() * static_cast<double>(std::max(now - saved, Millis(0)).count());
  }

  // For people. Nobody knows how much of its grace a job will use.
  [[nodiscard]] Millis EndsBy(const Rules& rules, Millis now) const {
    return leaving ? now + std::min<Millis>(std::chrono::seconds(spec->grace_s()), rules.max_preemption_grace)
                   : end;
  }

  Amount amount = {};
  Millis end{};
  NodeAllocations node_allocations = {};
};

struct Wait {
  pb::Reason::Value reason = pb::Reason::NONE;
  std::string message = {};

  bool operator==(const Wait&) const = default;
};

// Waiting jobs that differ only in age. While the oldest cannot start, none can.
struct Group {
  [[nodiscard]] uint64_t first() const { return line.begin()->first.second; }
  [[nodiscard]] Millis submitted() const { return line.begin()->first.first; }
  [[nodiscard]] Millis EndIfStarted(Millis now) const { return std::min(now + length, kNever); }

  // Until then it starts only within one rack.
  [[nodiscard]] Millis TogetherUntil(const Rules& rules) const {
    return fits_in_one_rack ? submitted() + rules.topology_wait : Millis::min();
  }

  AccountKey account_key;
  std::string key;
  std::shared_ptr<const pb::JobSpec> shape;
  Millis length{};
  // Such a job is alone in its group.
  std::optional<pb::Allocation> claim = {};
  // From time and id to PendingJob.count.
  std::map<std::pair<Millis, uint64_t>, uint32_t> line = {};

  // These follow from the hosts and the rules.
  std::shared_ptr<const Demand> demand = {};
  Amount amount = {};
  bool fits_in_one_rack = false;
  // Why it would not fit even on the idle cluster, if so.
  std::string shortfall = {};

  // These are of the first, from earlier passes. `told` was the first then.
  Wait wait = {};
  uint64_t wait_computed_for = 0;
  std::vector<size_t> kept_nodes = {};
  // Another job has been turned away from its reservation, so it stays first in line.
  bool pinned_first = false;
};

class QueueState {
 public:
  explicit QueueState(Rules rules) : rules_(std::move(rules)) {}

  // These three return whether a pass may now decide otherwise. Repeating them is harmless.
  bool Enqueue(const PendingJob& pending);
  bool Dequeue(uint64_t job);
  bool Hold(const RunningJobInput& running, Millis now);
  void Release(uint64_t job, Millis now);
  void Charge(const AccountKey& account_key, double gpu_seconds, Millis when, Millis now);
  void SetRules(Rules rules);
  // Call it before a pass.
  void Refresh(const Supply& supply, Millis now);
  // With about this many of the waiting jobs: the oldest of each group, and at least one.
  [[nodiscard]] QueueState Excerpt(size_t jobs) const;

  // Null if it does not wait.
  [[nodiscard]] const Group* GroupOf(uint64_t job) const;
  // The holders that are leaving or preemptible.
  [[nodiscard]] std::vector<const RunningJob*> Yielding() const;
  // Horizon::kWhenIdle.
  [[nodiscard]] const FreeMap& idle() const { return idle_; }
  [[nodiscard]] size_t waiting() const { return tickets_.size(); }
  [[nodiscard]] const Rules& rules() const { return rules_; }
  [[nodiscard]] const Ledger& ledger() const { return ledger_; }
  [[nodiscard]] const std::map<uint64_t, RunningJob>& holders() const { return holders_; }
  [[nodiscard]] const std::map<uint64_t, Group>& groups() const { return groups_; }
  [[nodiscard]] std::map<uint64_t, Group>& groups() { return groups_; }

 private:
  struct Ticket {
    uint64_t group;
    Millis submitted;
  };

  void Assess(Group& group, const Supply& supply) const;

  Rules rules_;
  Ledger ledger_;
  std::map<uint64_t, RunningJob> holders_;
  std::map<uint64_t, Group> groups_;
  std::map<std::string, uint64_t> groups_by_key_;
  std::unordered_map<uint64_t, Ticket> tickets_;
  uint64_t last_group_ = 0;
  std::optional<uint64_t> hosts_version_;
  FreeMap idle_;
  // Holders that lack their slots.
  std::set<uint64_t> unmapped_;
  std::set<uint64_t> yielding_;
};

}  // namespace muster::policy

// All that the policy knows: the waiting jobs, the running jobs, and the fair-share ledger. Times are on the
// wall clock, which affects only order and estimates.
#pragma once

#include <memory>
#include <optional>
#include <unordered_map>

#include "scheduler/policy/calendar.h"
#include "scheduler/policy/ledger.h"
#include "scheduler/policy/run_times.h"

namespace muster::policy {

inline constexpr Millis kLongJob = std::chrono::days(3);

struct PendingJob {
  uint64_t job = 0;
  std::string user;
  // `spec` and `claim` need to live only during the call to Enqueue.
  const pb::JobSpec* spec = nullptr;
  Millis submitted{};
  // For an array, the number of elements that are ready to start.
  uint32_t count = 1;
  // The resources that the job has preempted others for, or null.
  const pb::Allocation* claim = nullptr;
};

// What the caller tells the policy about a job that holds resources.
struct RunningJobInput {
  uint64_t job = 0;
  std::string user;
  // `spec` and `allocation` must live until the job is released.
  const pb::JobSpec* spec = nullptr;
  const pb::Allocation* allocation = nullptr;
  // The job's usage since this time is in no usage record yet.
  Millis since{};
  Millis started{};
  // The time of the job's last checkpoint, or of its start. Stopping the job loses the work since then.
  Millis saved{};
  // The job is being stopped, and will give up all of its resources.
  bool leaving = false;
  // What it holds beside `allocation`, or null, and how much of that it has lent. `spares` must live until
  // the next call to Hold.
  const pb::Allocation* spares = nullptr;
  Amount lent = {};
  // The job started by a Decision with `overtakes`.
  bool overtook = false;

  bool operator==(const RunningJobInput&) const = default;
};

// A copy of `spec` with only the fields that the policy reads.
pb::JobSpec ShapeOf(const pb::JobSpec& spec);
// A key that is equal for jobs that fit in the same places.
std::string NeedsOf(const pb::JobSpec& spec);

// A job that holds resources, with the values that the policy derives for it.
struct RunningJob : RunningJobInput {
  [[nodiscard]] AccountKey account_key() const { return {spec->project(), user}; }
  // The work that stopping the job now would lose, in Amount::weight times milliseconds.
  [[nodiscard]] double LostWork(Millis now) const {
    return amount.weight() * static_cast<double>(std::max(now - saved, Millis(0)).count());
  }

  // The latest end, for display. A leaving job is assumed to use its whole grace period from now.
  [[nodiscard]] Millis EndsBy(const Rules& rules, Millis now) const {
    return leaving ? now + std::min<Millis>(std::chrono::seconds(spec->grace_s()), rules.max_preemption_grace)
                   : end;
  }

  // When the job is expected to end, which is no later than `end`. One that has outlasted its expected run
  // time is given half as long again as it has run.
  [[nodiscard]] Millis ExpectedEnd(Millis now) const {
    if (expected == kNever) return end;
    return std::min(started + expected > now ? started + expected : now + (now - started) / 2, end);
  }

  // The rate at which its account is charged.
  [[nodiscard]] double Charge() const { return (amount - lent).weight(); }

  // With its spares.
  Amount amount = {};
  // `started` plus LengthOf the spec, or kNever.
  Millis end{};
  // Its expected run time, as of its start.
  Millis expected{};
  NodeAllocations node_allocations = {};
};

// Why a job waits.
struct Wait {
  pb::Reason::Value reason = pb::Reason::NONE;
  std::string message = {};

  bool operator==(const Wait&) const = default;
};

// The nodes on which a replica of a job could run if they were idle.
struct Reach {
  // By position in the FreeMap.
  std::vector<bool> nodes;
  Amount size;
};

// Waiting jobs of one user, one shape (see ShapeOf) and one expected run time. While the oldest cannot start,
// none can.
struct Group {
  // The id of the group's oldest job.
  [[nodiscard]] uint64_t first() const { return line.begin()->first.second; }
  [[nodiscard]] Millis submitted() const { return line.begin()->first.first; }
  [[nodiscard]] Millis EndIfStarted(Millis now) const { return std::min(now + length, kNever); }
  // The expected run time, where a job of which nothing is known counts as one of three days.
  [[nodiscard]] Millis LengthForOrder() const { return expected == kNever ? kLongJob : expected; }

  // Until this time the oldest job starts only if it fits within one topology domain, such as a rack.
  [[nodiscard]] Millis TogetherUntil(const Rules& rules) const {
    return fits_in_one_rack ? submitted() + rules.topology_wait : Millis::min();
  }

  AccountKey account_key;
  std::string key;
  std::shared_ptr<const pb::JobSpec> shape;
  // LengthOf the shape, which no job outlasts.
  Millis length{};
  RunTimes::Keys kind = {};
  // The resources that the job has preempted others for. A job with a claim is alone in its group.
  std::optional<pb::Allocation> claim = {};
  // The group's jobs, oldest first: from (submit time, job id) to PendingJob::count.
  std::map<std::pair<Millis, uint64_t>, uint32_t> line = {};

  // The expected run time, as of the last QueueState::Refresh.
  Millis expected{};
  // Refresh derives the next five fields from the hosts and the rules.
  std::shared_ptr<const Demand> demand = {};
  std::shared_ptr<const Reach> reach = {};
  Amount amount = {};
  bool fits_in_one_rack = false;
  // Why the job would not fit even on the idle cluster. Empty if it would.
  std::string shortfall = {};

  // The cached wait reason of the group's oldest job, and the job that it was computed for.
  Wait wait = {};
  uint64_t wait_computed_for = 0;
  // The positions of the nodes in the group's latest reservation.
  std::vector<size_t> kept_nodes = {};
  // Another job has been refused nodes because of this group's reservation, so the group stays first in its
  // tier.
  bool pinned_first = false;
  // It came first by overtaking, and so counts as having overtaken when it starts.
  bool pinned_ahead_of_turn = false;
  // When the turn of the oldest job first came. Short jobs may overtake it only for a while from then.
  std::optional<Millis> first_since = {};
  // The first time at which the calendar would let the job start on the idle cluster, or kNever; and the time
  // from which Refresh must work that out again.
  Millis not_before = Millis::min();
  Millis not_before_expires = Millis::min();
};

class QueueState {
 public:
  explicit QueueState(Rules rules) : rules_(std::move(rules)) {}

  // Enqueue, Dequeue and Hold return whether a pass may now decide differently. Repeating them is harmless.
  bool Enqueue(const PendingJob& pending);
  bool Dequeue(uint64_t job);
  bool Hold(const RunningJobInput& running, Millis now);
  void Release(uint64_t job, Millis now);
  void Charge(const AccountKey& account_key, double gpu_seconds, Millis when, Millis now);
  // As RunTimes::Learn. Excerpts share what is learnt, so never call this on one.
  void Learn(const RunTimes::Keys& kind, Millis run_time) { run_times_->Learn(kind, run_time); }
  void SetRules(Rules rules);
  void SetCalendar(Calendar calendar);
  // Brings the ledger and all that is derived from the hosts up to date. Call this before a pass.
  void Refresh(const Supply& supply, Millis now);
  // A copy with only about `jobs` of the waiting jobs: the oldest of each group, at least one per group.
  [[nodiscard]] QueueState Excerpt(size_t jobs) const;
  // An excerpt that also has the job `with_job`, and that points to nothing of the caller's but `supply`. So
  // with a copy of the supply, another thread may use it.
  [[nodiscard]] QueueState Detach(size_t jobs, uint64_t with_job, const Supply& supply) const;

  // Null if the job is not waiting.
  [[nodiscard]] const Group* GroupOf(uint64_t job) const;
  // The group's demand, less what the calendar keeps from a job that starts at `start`.
  [[nodiscard]] std::shared_ptr<const Demand> DemandAt(const Group& group, Millis start) const;
  // When the running job will be gone: at its end, or when a reservation needs what it holds.
  [[nodiscard]] Millis GoneBy(const RunningJob& holder, Millis now) const;
  // The running jobs that are leaving or preemptible.
  [[nodiscard]] std::vector<const RunningJob*> Yielding() const { return HoldersOf(yielding_); }
  // The running jobs that have overtaken others.
  [[nodiscard]] std::vector<const RunningJob*> Overtaking() const { return HoldersOf(overtaking_); }
  // The cluster at Horizon::kWhenIdle, as of the last Refresh.
  [[nodiscard]] const FreeMap& idle() const { return idle_; }
  // The cluster at Horizon::kNow, as of the last Refresh.
  [[nodiscard]] const FreeMap& free_now() const { return free_now_; }
  [[nodiscard]] size_t waiting() const { return tickets_.size(); }
  [[nodiscard]] const Rules& rules() const { return rules_; }
  [[nodiscard]] const Calendar& calendar() const { return *calendar_; }
  [[nodiscard]] const Ledger& ledger() const { return ledger_; }
  // The running jobs, by id.
  [[nodiscard]] const std::map<uint64_t, RunningJob>& holders() const { return holders_; }
  [[nodiscard]] const std::map<uint64_t, Group>& groups() const { return groups_; }
  [[nodiscard]] std::map<uint64_t, Group>& groups() { return groups_; }

 private:
  struct Ticket {
    uint64_t group;
    Millis submitted;
  };

  [[nodiscard]] std::vector<const RunningJob*> HoldersOf(const std::set<uint64_t>& jobs) const;
  [[nodiscard]] Millis Expect(const RunTimes::Keys& kind, Millis length) const;
  void Assess(Group& group, const Supply& supply) const;
  void ConsultCalendar(Group& group, Millis now) const;

  Rules rules_;
  std::shared_ptr<const Calendar> calendar_ = std::make_shared<const Calendar>();
  Ledger ledger_;
  std::shared_ptr<RunTimes> run_times_ = std::make_shared<RunTimes>();
  std::map<uint64_t, RunningJob> holders_;
  // In a detached copy, what `holders_` point to.
  std::shared_ptr<google::protobuf::Arena> arena_;
  std::map<uint64_t, Group> groups_;
  std::map<std::string, uint64_t> groups_by_key_;
  std::unordered_map<uint64_t, Ticket> tickets_;
  uint64_t last_group_ = 0;
  std::optional<uint64_t> hosts_version_;
  Millis refreshed_at_ = Millis::min();
  FreeMap idle_;
  // Refresh takes a new snapshot unless it has seen this Supply::free_version. Otherwise only jobs have taken
  // something since, and it looks again at just their nodes.
  FreeMap free_now_;
  std::optional<uint64_t> free_version_;
  std::set<uint64_t> have_taken_;
  // Running jobs whose node_allocations the next Refresh must compute.
  std::set<uint64_t> unmapped_;
  std::set<uint64_t> yielding_;
  std::set<uint64_t> overtaking_;
};

}  // namespace muster::policy

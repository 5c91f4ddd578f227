// The scheduling policy: which waiting job starts next, where, and which jobs it preempts. No I/O or clock:
// equal calls give equal decisions. docs/sharing.md has the rules.
#pragma once

#include "scheduler/policy/pass.h"

namespace muster::policy {

class Policy {
 public:
  explicit Policy(Rules rules) : queue_state_(std::move(rules)) {}

  // Enqueue and Dequeue tell the policy which jobs wait; Hold and Release, which jobs have resources.
  // Repeating a call is harmless. A job whose spec changes must leave the queue first.
  void Enqueue(const PendingJob& pending);
  void Dequeue(uint64_t job);
  void Hold(const RunningJobInput& running, Millis now) { Changed(queue_state_.Hold(running, now)); }
  void Release(uint64_t job, Millis now);
  // Adds usage from before this Policy was constructed to the ledger.
  void Charge(const AccountKey& account_key, double gpu_seconds, Millis when, Millis now) {
    queue_state_.Charge(account_key, gpu_seconds, when, now);
  }
  // As RunTimes::Learn.
  void Learn(const RunTimes::Keys& kind, Millis run_time) { queue_state_.Learn(kind, run_time); }
  void SetRules(Rules rules);
  void SetCalendar(Calendar calendar);
  // Call when a window of the calendar has opened or closed.
  void OnCalendarChange() { Changed(true); }

  // The jobs that stay first in line, since others have been kept from nodes for them. After a restart, give
  // each to KeepFirst once it has been enqueued.
  [[nodiscard]] std::vector<uint64_t> FirstInLine() const;
  void KeepFirst(uint64_t job);

  // Returns one decision. The caller must apply it to `supply`, and report it through the calls above, before
  // asking again. A job that is to start has already been dequeued. Cheap when there is nothing to decide.
  std::optional<Decision> Next(const Supply& supply, Millis now);
  // For a job that restarts: its allocation with the vacant placements filled, if that can be done now,
  // within its quotas and without running into a reservation.
  std::optional<pb::Allocation> Refill(const std::string& user, const pb::JobSpec& spec,
                                       const pb::Allocation& held, const Supply& supply, Millis now);

  // For an elastic job that holds `held`: further placements for its elastic role, on nodes that no waiting
  // job could use. Empty if there are none.
  pb::Allocation FindMore(const std::string& user, const pb::JobSpec& spec, const pb::Allocation& held,
                          const Supply& supply, Millis now);

  // What the job would get on the idle cluster, counting the nodes that are out of service. Nothing if the
  // job would not fit even then.
  [[nodiscard]] std::optional<Amount> AmountIfAlone(const pb::JobSpec& spec, const Supply& supply) const;

  // Why the job waits, as of the last pass. Next issues a kWait decision for a job only when it arrives and
  // while it is the oldest of its group, so a reason that the caller stored may be out of date.
  [[nodiscard]] const Wait& WhyWaits(uint64_t job) const;
  [[nodiscard]] const QueueState& queue_state() const { return queue_state_; }
  [[nodiscard]] const Rules& rules() const { return queue_state_.rules(); }
  [[nodiscard]] const Calendar& calendar() const { return queue_state_.calendar(); }
  [[nodiscard]] bool needs_pass() const { return needs_pass_; }
  // Raised by every change to the waiting jobs, the running jobs or the rules.
  [[nodiscard]] uint64_t version() const { return version_; }

 private:
  void Changed(bool needs_pass);
  void RecordPassResults(const Pass& pass);

  QueueState queue_state_;
  // The jobs for which Next still has to issue a kWait decision.
  std::set<uint64_t> needs_reason_;
  // As of the last pass.
  std::vector<uint64_t> first_in_line_;
  bool needs_pass_ = true;
  uint64_t version_ = 0;
  uint64_t free_version_ = 0;
  Millis last_pass_{};
  // A cache of AmountIfAlone by NeedsOf, valid while Supply::hosts_version equals amounts_version_.
  mutable std::map<std::string, std::optional<Amount>> amounts_;
  mutable uint64_t amounts_version_ = 0;
};

}  // namespace muster::policy

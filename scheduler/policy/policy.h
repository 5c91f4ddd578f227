// Which waiting job starts next, where, and at whose expense. Pure: equal calls give equal decisions.
// docs/sharing.md has the rules.
#pragma once

#include "scheduler/policy/pass.h"

namespace muster::policy {

class Policy {
 public:
  explicit Policy(Rules rules) : queue_state_(std::move(rules)) {}

  // Each is harmless if it changes nothing. A job whose spec changes must leave the queue first.
  void Enqueue(const PendingJob& pending);
  void Dequeue(uint64_t job);
  void Hold(const RunningJobInput& running, Millis now) { Changed(queue_state_.Hold(running, now)); }
  void Release(uint64_t job, Millis now);
  // Usage from before this policy was made.
  void Charge(const AccountKey& account_key, double gpu_seconds, Millis when, Millis now) {
    queue_state_.Charge(account_key, gpu_seconds, when, now);
  }
  void SetRules(Rules rules);

  // One decision, which the caller applies to `supply` and tells of before it asks again. A job that is to
  // start has left the queue. Cheap when there is none.
  std::optional<Decision> Next(const Supply& supply, Millis now);
  // For a job that restarts: its allocation with the vacant placements filled, if that can be done now.
  std::optional<pb::Allocation> Refill(const pb::JobSpec& spec, const pb::Allocation& held,
                                       const Supply& supply, Millis now);

  // For an elastic job that holds `held`: more placements for that role, on nodes that no waiting job could
  // use.
  pb::Allocation FindMore(const std::string& user, const pb::JobSpec& spec, const pb::Allocation& held,
                          const Supply& supply, Millis now);

  // What it would get on the idle cluster, with the nodes that are out. Nothing if it would not fit.
  [[nodiscard]] std::optional<Amount> AmountIfAlone(const pb::JobSpec& spec, const Supply& supply) const;

  // As of the last pass. A job is told only when it arrives and while it is the first of its group.
  [[nodiscard]] const Wait& WhyWaits(uint64_t job) const;
  [[nodiscard]] const QueueState& queue_state() const { return queue_state_; }
  [[nodiscard]] const Rules& rules() const { return queue_state_.rules(); }
  [[nodiscard]] bool needs_pass() const { return needs_pass_; }
  // Raised by every change to the board.
  [[nodiscard]] uint64_t version() const { return version_; }

 private:
  void Changed(bool needs_pass);
  void LoadHints(const Pass& pass);

  QueueState queue_state_;
  // They have yet to hear why they wait.
  std::set<uint64_t> needs_reason_;
  bool needs_pass_ = true;
  uint64_t version_ = 0;
  uint64_t free_version_ = 0;
  Millis last_pass_{};
  // AmountIfAlone's answers by shape, for that Supply.hosts_version.
  mutable std::map<std::string, std::optional<Amount>> amounts_;
  mutable uint64_t amounts_version_ = 0;
};

}  // namespace muster::policy

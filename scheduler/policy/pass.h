// One scheduling pass over a QueueState. It finds the next decision or, if there is none, why each group
// waits.
#pragma once

#include "scheduler/policy/order.h"
#include "scheduler/policy/reservation.h"

namespace muster::policy {

inline constexpr const char* kBehindOthers = "waiting behind other jobs";

struct Decision {
  enum class Kind {
    kWait,       // The job waits, for the reason in `wait`.
    kStart,      // Start the job on `allocation`.
    kPreempt,    // Stop `victims`, and let the job claim `allocation`.
    kDropClaim,  // The job's claim can no longer be met.
  };

  Kind kind = Kind::kWait;
  uint64_t job = 0;
  pb::Allocation allocation = {};
  std::vector<uint64_t> victims = {};
  Wait wait = {};
  // The job starts before a longer one whose turn it is. Pass that on in RunningJobInput::overtook.
  bool overtakes = false;
};

// The constructor runs the pass, and changes nothing. `queue_state` must have been refreshed, and must stay
// unchanged while the Pass lives.
class Pass {
 public:
  Pass(const QueueState& queue_state, const Supply& supply, Millis now);

  // What to do next. The results of the other accessors are complete only if there is no decision.
  [[nodiscard]] const std::optional<Decision>& decision() const { return decision_; }
  [[nodiscard]] Wait WaitOf(const Group& group) const;
  // Null if the group has no reservation.
  [[nodiscard]] const Reservation* ReservationOf(const Group& group) const;
  [[nodiscard]] const std::vector<Reservation>& reservations() const { return reservations_; }
  [[nodiscard]] const std::vector<QueueEntry>& line() const { return line_; }
  // The groups that a quota keeps from starting.
  [[nodiscard]] const std::map<const Group*, Quotas::QuotaBlock>& quota_blocked() const { return barred_; }
  // What is free now and not claimed by a preempting job.
  [[nodiscard]] const FreeMap& unclaimed() const { return unclaimed_; }
  // The part of unclaimed() that no reservation keeps from `group`.
  [[nodiscard]] FreeMap OpenTo(const Group& group) const;
  // The group's demand, less what the calendar keeps from a job that starts now.
  [[nodiscard]] const Demand& DemandOf(const Group& group) const;

  // Stores what later passes must know about the reservations in the groups of `queue_state`, which must be
  // the one that this pass ran on.
  void SaveHints(QueueState& queue_state) const;

 private:
  [[nodiscard]] bool IsInTheWay(const Reservation& reservation, const Group& group) const;
  [[nodiscard]] Preferences PreferencesOf(const Group& group) const;
  void Run();
  bool HonourClaims();
  void LetShortJobOvertake(size_t position);
  void Backfill(std::vector<QueueEntry> behind);

  bool IsWithinQuota(const Group& group, const NodeAllocations& node_allocations);
  bool TryToStart(const Group& group);
  [[nodiscard]] bool MayBorrow(const Group& group) const;
  bool TryToBorrow(const Group& group);
  bool StartBesideReservation(const Group& group);
  bool Start(const Group& group, const std::optional<NodeAllocations>& node_allocations);
  [[nodiscard]] std::optional<NodeAllocations> PlaceNow(const Group& group, const FreeMap& free_map) const;
  bool TryToPreempt(const QueueEntry& queue_entry);
  [[nodiscard]] bool HasNoRival(const Group& group) const;
  Reservation PlanReservation(const Group& group);
  void AddReservation(const Group& group);
  [[nodiscard]] bool IsDeferred(const Group& group) const { return group.not_before > now_; }
  [[nodiscard]] std::string WhyDeferred(const Group& group) const;

  const QueueState& queue_state_;
  const Supply& supply_;
  Millis now_;
  Quotas quotas_;
  FreeMap unclaimed_;
  // What will be free once the leaving jobs have gone and the jobs with a claim have started.
  FreeMap settled_;
  // Empty until a job looks for spares to borrow.
  FreeMap lendable_;
  // The idle cluster, in which only the nodes that no job with a reservation could use are open.
  FreeMap uncontested_;
  bool has_uncontested_ = true;
  std::vector<const RunningJob*> preemptible_;
  std::vector<QueueEntry> line_;
  std::vector<Reservation> reservations_;
  std::map<const Group*, Quotas::QuotaBlock> barred_;
  std::optional<Decision> decision_;
  // A cache for DemandOf.
  mutable std::map<const Group*, std::shared_ptr<const Demand>> demands_;
};

// The running jobs that are being stopped on the nodes of `node_allocations`.
std::vector<const RunningJob*> LeaversOn(const QueueState& queue_state,
                                         const NodeAllocations& node_allocations);
// What is free now, less what is claimed.
FreeMap UnclaimedNodes(const QueueState& queue_state, const Supply& supply);

}  // namespace muster::policy

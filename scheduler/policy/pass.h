// One look at the board: the next thing to do or, if there is none, why each group waits.
#pragma once

#include "scheduler/policy/order.h"
#include "scheduler/policy/reservation.h"

namespace muster::policy {

inline constexpr const char* kBehindOthers = "waiting behind other jobs";

struct Decision {
  enum class Kind {
    kWait,       // For this reason, until further notice.
    kStart,      // On the allocation.
    kPreempt,    // The victims, and claim the allocation.
    kDropClaim,  // It can no longer be had.
  };

  Kind kind = Kind::kWait;
  uint64_t job = 0;
  pb::Allocation allocation = {};
  std::vector<uint64_t> victims = {};
  Wait wait = {};
};

// It changes nothing. The board must have been refreshed, and stay as it is while this lives.
class Pass {
 public:
  Pass(const QueueState& queue_state, const Supply& supply, Millis now);

  // The rest holds only if there is none.
  [[nodiscard]] const std::optional<Decision>& decision() const { return decision_; }
  [[nodiscard]] Wait WaitOf(const Group& group) const;
  // Null if it has none.
  [[nodiscard]] const Reservation* ReservationOf(const Group& group) const;
  [[nodiscard]] const std::vector<Reservation>& reservations() const { return reservations_; }
  [[nodiscard]] const std::vector<QueueEntry>& line() const { return line_; }
  [[nodiscard]] const std::map<const Group*, Quotas::QuotaBlock>& barred() const { return barred_; }
  // What is free and not claimed, and of that what no reservation keeps from this group.
  [[nodiscard]] const FreeMap& unclaimed() const { return unclaimed_; }
  [[nodiscard]] FreeMap OpenTo(const Group& group) const;
  // Leaves on its own board what later passes must know of the reservations.
  void SaveHints(QueueState& queue_state) const;

 private:
  [[nodiscard]] bool IsInTheWay(const Reservation& reservation, const Group& group) const;
  [[nodiscard]] Preferences PreferencesOf(const Group& group) const;
  void Run();
  bool HonourClaims();

  bool IsWithinQuota(const Group& group, const NodeAllocations& node_allocations);
  bool TryToStart(const Group& group);
  bool StartBesideReservation(const Group& group);
  bool Start(const Group& group, const std::optional<NodeAllocations>& node_allocations);
  [[nodiscard]] std::optional<NodeAllocations> PlaceNow(const Group& group, const FreeMap& free_map) const;
  bool TryToPreempt(const QueueEntry& queue_entry);
  [[nodiscard]] bool HasNoRival(const Group& group) const;
  void AddReservation(const Group& group);

  const QueueState& queue_state_;

  Millis now_;
  Quotas quotas_;
  FreeMap unclaimed_;
  // Once the jobs that are leaving have gone, and those with a claim have started.
  FreeMap settled_;
  // The idle cluster, with only those rooms open that no job with a reservation could use.
  FreeMap uncontested_;
  bool has_uncontested_ = true;
  std::vector<const RunningJob*> preemptible_;
  std::vector<QueueEntry> line_;
  std::vector<Reservation> reservations_;
  std::map<const Group*, Quotas::QuotaBlock> barred_;
  std::optional<Decision> decision_;
};

std::vector<const RunningJob*> LeaversOn(const QueueState& queue_state,
                                         const NodeAllocations& node_allocations);
// What is free now, less what is claimed.
FreeMap UnclaimedNodes(const QueueState& queue_state, const Supply& supply);

}  // namespace muster::policy

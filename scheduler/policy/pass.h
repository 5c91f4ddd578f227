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
  Pass(const Board& board, const Supply& supply, Millis now);

  // The rest holds only if there is none.
  [[nodiscard]] const std::optional<Decision>& decision() const { return decision_; }
  [[nodiscard]] Wait WaitOf(const Group& group) const;
  // Null if it has none.
  [[nodiscard]] const Reservation* ReservationOf(const Group& group) const;
  [[nodiscard]] const std::vector<Reservation>& reservations() const { return reservations_; }
  [[nodiscard]] const std::vector<Contender>& line() const { return line_; }
  [[nodiscard]] const std::map<const Group*, Quotas::Bar>& barred() const { return barred_; }
  // What is free and not claimed, and of that what no reservation keeps from this group.
  [[nodiscard]] const Rooms& unclaimed() const { return unclaimed_; }
  [[nodiscard]] Rooms OpenTo(const Group& group) const;
  // Leaves on its own board what later passes must know of the reservations.
  void Teach(Board& board) const;

 private:
  [[nodiscard]] bool IsInTheWay(const Reservation& reservation, const Group& group) const;
  [[nodiscard]] Preferences PreferencesOf(const Group& group) const;
  void Run();
  bool HonourClaims();

  bool IsWithinQuota(const Group& group, const Slots& slots);
  bool TryToStart(const Group& group);
  bool StartBesideReservation(const Group& group);
  bool Start(const Group& group, const std::optional<Slots>& slots);
  [[nodiscard]] std::optional<Slots> PlaceNow(const Group& group, const Rooms& rooms) const;
  bool TryToPreempt(const Contender& contender);
  [[nodiscard]] bool HasNoRival(const Group& group) const;
  void AddReservation(const Group& group);

  const Board& board_;

  Millis now_;
  Quotas quotas_;
  Rooms unclaimed_;
  // Once the jobs that are leaving have gone, and those with a claim have started.
  Rooms settled_;
  // The idle cluster, with only those rooms open that no job with a reservation could use.
  Rooms uncontested_;
  bool has_uncontested_ = true;
  std::vector<const Holder*> preemptible_;
  std::vector<Contender> line_;
  std::vector<Reservation> reservations_;
  std::map<const Group*, Quotas::Bar> barred_;
  std::optional<Decision> decision_;
};

std::vector<const Holder*> LeaversOn(const Board& board, const Slots& slots);
// What is free now, less what is claimed.
Rooms UnclaimedRooms(const Board& board, const Supply& supply);

}  // namespace muster::policy

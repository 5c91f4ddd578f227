// The reservations that administrators have made, and what they leave to a job at a given time. Not to be
// confused with reservation.h, where a pass keeps nodes free for a waiting job. Times are on the wall clock.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proto/upkeep.pb.h"
#include "scheduler/policy/demand.h"

namespace muster::policy {

// The end of a job without a time limit. Sums with it do not overflow.
inline constexpr Millis kNever = Millis::max() / 4;
// A job without a time limit does not start on what will be reserved within this time.
inline constexpr Millis kNoticeForUnlimited = std::chrono::hours(24);

// The job's time limit plus any grace period beyond the default, or kNever if it has no limit.
Millis LengthOf(const pb::JobSpec& spec);

// One of the times for which a reservation holds.
struct Window {
  const pb::Reservation* reservation = nullptr;
  Millis start{};
  Millis end{};
};

// The window that is open at `time`, or else the next one.
std::optional<Window> WindowFrom(const pb::Reservation& reservation, Millis time);
// "the maintenance window NAME" or "the reservation NAME".
std::string TitleOf(const pb::Reservation& reservation);

class Calendar {
 public:
  void Add(pb::Reservation reservation);
  void Remove(const std::string& name);

  [[nodiscard]] bool empty() const { return reservations_.empty(); }
  [[nodiscard]] const std::map<std::string, pb::Reservation>& reservations() const { return reservations_; }
  // The reservation's part of the node. Null if it has none.
  [[nodiscard]] const pb::Reservation::Part* PartOf(const pb::Reservation& reservation,
                                                    const std::string& node) const;
  [[nodiscard]] bool Touches(const pb::Reservation& reservation, const pb::Allocation& allocation) const;

  // The open or next window of the reservation that the job names. A job without one is like any other.
  [[nodiscard]] std::optional<Window> OwnWindow(const pb::JobSpec& spec, Millis time) const;
  // The windows of other reservations that the job would run into if it started at `start`.
  [[nodiscard]] std::vector<Window> WindowsAhead(const pb::JobSpec& spec, Millis start) const;
  // For each of the `nodes`, what the job may not have if it starts at `start`. Empty if it may have all.
  [[nodiscard]] std::vector<Fence> FencesFor(const pb::JobSpec& spec, Millis start,
                                             const FreeMap& nodes) const;
  // The first time after `time` at which the job may have more than then. kNever if there is none.
  [[nodiscard]] Millis NextOpening(const pb::JobSpec& spec, Millis time) const;
  // The first time after `time` at which the job may have less than then. kNever if there is none.
  [[nodiscard]] Millis NextClosing(const pb::JobSpec& spec, Millis time) const;

  // The first window of another reservation that a job would run into by holding `allocation` from `now`
  // until `end`.
  [[nodiscard]] std::optional<Window> FirstConflict(const pb::JobSpec& spec, const pb::Allocation& allocation,
                                                    Millis now, Millis end) const;
  // Whether the job may begin an attempt on `allocation` now.
  [[nodiscard]] bool AllowsStart(const pb::JobSpec& spec, const pb::Allocation& allocation, Millis now) const;

 private:
  std::map<std::string, pb::Reservation> reservations_;
  // From the names of a reservation and a node to the index in Reservation.parts.
  std::map<std::string, std::map<std::string, int>> parts_;
};

// When a job that is in the way is told to stop for `window`: early enough that its grace is over
// when the window opens, if the reservation was made early enough for that.
Millis StopTime(const Window& window, const pb::JobSpec& spec, const Rules& rules);

}  // namespace muster::policy

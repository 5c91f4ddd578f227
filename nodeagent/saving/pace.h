// Tells from the pace of a replica's changes whether it is in the middle of writing something.
#pragma once

#include <span>

#include "nodeagent/saving/tracker.h"

namespace muster::saving {

// The longer a replica has had no quiet moment, the less a save asks for. With an urgency of
//   0, no file has changed for kQuietTime;
//   1, no file with a checkpoint's name has;
//   2, no such file has changed for a quarter of a second;
//   3, none is open for writing, but for those that the save leaves out because they have been open all
//   along.
// Logs and other files that keep changing at a low rate never count, and any other open file always does.
inline constexpr uint32_t kMaxUrgency = 3;

inline constexpr uint64_t kLowBytesPerSecond = uint64_t{1} << 20;

struct Pace {
  // Since when a file has been unsaved that counts, and one that does not.
  std::optional<Millis> unsaved_since;
  std::optional<Millis> background_since;
  // The newest change of a file that counts, and of one with a checkpoint's name.
  Millis last_change{};
  Millis last_checkpoint_change{};
  std::string last_path;

  // The earliest moment that is quiet enough.
  [[nodiscard]] Millis QuietFrom(uint32_t urgency) const;
};

// It sorts the changed files into those that count and those that do not. `interval` is the job's save
// interval.
Pace MeasurePace(std::span<Tracker> trackers, Millis interval);
// Once the other files have come to rest, notes that those which are still open have outlasted a burst.
void CountBlockedBurst(std::span<Tracker> trackers);
// What keeps a save from being made although the moment is quiet. Empty if nothing does.
std::string FindHalfWritten(std::span<Tracker> trackers, const Pace& pace, uint32_t urgency, Millis interval);

}  // namespace muster::saving

// Tells from the timing of a replica's file changes whether it is in the middle of writing something.
//
// A "background" file is a log or another file that keeps changing at a low rate. It never delays a save. All
// other files are "foreground" files.
#pragma once

#include <span>

#include "nodeagent/saving/tracker.h"

namespace muster::saving {

// Urgency rises by one for each save interval that a change stays unsaved. What a save waits for, by urgency:
// 0: no foreground file has changed for kQuietTime.
// 1: no checkpoint file has changed for kQuietTime.
// 2: no checkpoint file has changed for 250 ms.
// 3: no pause is needed, and the save may leave out files that have been open all along.
// At every urgency, a foreground file that is open for writing blocks the save, unless it is left out.
inline constexpr uint32_t kMaxUrgency = 3;

// The fastest growth that counts as a low rate.
inline constexpr uint64_t kLowBytesPerSecond = uint64_t{1} << 20;

// Times are on the monotonic clock.
struct Pace {
  // The time of the oldest unsaved change to a foreground file, and to a background file.
  std::optional<Millis> unsaved_since;
  std::optional<Millis> background_since;
  // The time of the newest change to a foreground file, and to a checkpoint file among those.
  Millis last_change{};
  Millis last_checkpoint_change{};
  // The file that changed at `last_change`.
  std::string last_path;

  // The earliest time at which the files have been quiet long enough for a save of this urgency.
  [[nodiscard]] Millis QuietFrom(uint32_t urgency) const;
};

// Classifies the changed files as foreground or background, and summarizes their times. `interval` is the
// job's save interval.
Pace MeasurePace(std::span<Tracker> trackers, Millis interval);
// How long the program took to write the newest checkpoint that is not saved yet. Absent if there is none.
std::optional<Millis> MeasureCheckpoint(std::span<Tracker> trackers);
// Once a burst of writes to other files has ended, increments Activity::blocked_bursts of each file that has
// stayed open through it. After two bursts, such a file becomes a background file.
void CountBlockedBurst(std::span<Tracker> trackers);
// Looks for a foreground file that is open for writing or cut short, and so blocks a save at a quiet moment.
// Returns a sentence that names the file, or "". Defers the files that the save may leave out.
std::string FindHalfWritten(std::span<Tracker> trackers, const Pace& pace, uint32_t urgency, Millis interval);

}  // namespace muster::saving

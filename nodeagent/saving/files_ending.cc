#include "nodeagent/saving/files_ending.h"

#include <algorithm>

#include "filetree/saves/file_names.h"
#include "nodeagent/contract/beside_script.h"
#include "nodeagent/saving/cut_short.h"
#include "nodeagent/saving/pace.h"

namespace muster::saving {
namespace {

// A write that comes this long after TERM is the program's answer to it.
constexpr Millis kAnswerTime{100};
// A file's time may be earlier than its write by a tick of the kernel's clock.
constexpr Millis kClockTick{11};
constexpr Millis kShortestStream{5000};

// False for what tells nothing of the job's end: logs and their like, and the supervisor's own copies.
bool IsForeground(const Tracker& tracker, const std::string& path, const Change& change) {
  return !change.is_background &&
         (tracker.area() != pb::Area::OUTPUT || !path.starts_with(supervisor::kBesideScriptDir));
}

// Whether the changes are a slow stream of results, which has no middle in which it could be torn: small new
// files that are no checkpoint, or else one file that is renamed into place again and again.
bool IsStream(std::span<Tracker> trackers, Capture& capture, bool in_gang) {
  Millis first = Millis::max();
  Millis last{};
  uint64_t bytes = 0;
  int new_files = 0;
  int replaced_files = 0;
  for (Tracker& tracker : trackers) {
    for (const auto& [path, change] : capture.changes(tracker.area())) {
      if (!IsForeground(tracker, path, change) || change.entry.kind() == pb::FileEntry::DIRECTORY ||
          saves::IsAncillaryName(path))
        continue;
      const pb::TrackedFile* known = tracker.Known(path);
      const Activity& activity = tracker.activity()[path];
      if (activity.is_renamed && activity.renames > 2 && !in_gang) {
        ++replaced_files;
      } else if ((known == nullptr || known->mode() == 0) && !tracker.IsCheckpoint(path)) {
        ++new_files;
        bytes += change.entry.size();
      } else {
        return false;
      }
      first = std::min(first, change.first);
      last = std::max(last, change.last);
    }
  }
  return (replaced_files == 1 || (replaced_files == 0 && new_files > 2)) && last - first >= kShortestStream &&
         bytes <= static_cast<uint64_t>((last - first).count()) * kLowBytesPerSecond / 1000;
}

}  // namespace

JudgedEnding JudgeEnding(std::span<Tracker> trackers, Capture& capture, const pb::StageOrder::Finish& end,
                         bool in_gang) {
  const Millis stopped(end.stopped_ms());
  pb::FilesEnding ending;
  std::string broken;
  bool has_answered = false;
  bool was_open_at_stop = false;
  Millis last_change{};
  const bool is_stream = IsStream(trackers, capture, in_gang);
  for (Tracker& tracker : trackers) {
    for (const auto& [path, change] : capture.changes(tracker.area())) {
      if (!IsForeground(tracker, path, change) || is_stream) continue;
      const Millis written =
          change.state.mode() == 0 ? change.last : ChangeTimeOf(change.state.changed_ns(), {});
      last_change = std::max(last_change, change.last);
      has_answered |= written > stopped + kAnswerTime;
      was_open_at_stop |= change.first < stopped - kAnswerTime && change.last >= stopped;
      // On a busy node, the event of a write may be read only after the stop.
      const Millis begun = std::min(change.first, written + kClockTick);
      if (begun < stopped && change.last > stopped - kQuietTime) ending.set_busy_at_stop(true);
      if (!IsCutShort(tracker, path)) continue;
      // A program that has succeeded may mean to leave a broken file, but not in the place of a whole one.
      const pb::TrackedFile* known = tracker.Known(path);
      const bool spoils = known != nullptr && known->is_stored() && known->size() > 0;
      const bool was_interrupted = (!end.succeeded() || end.failed_when_stopped()) && !change.was_deferred;
      if (spoils || was_interrupted) ending.set_torn(true);
      if (spoils && change.entry.size() > 0) ending.set_spoiled(true);
      if (broken.empty()) broken = path;
    }
  }
  const Millis killed(end.killed_ms());
  // A shell that traps TERM hides that its command died of it.
  const bool died_of_term = !has_answered && ((end.failed_when_stopped() && !end.succeeded()) ||
                                              (end.was_told() && was_open_at_stop));
  // One that is killed only at the end of its grace has had the time to finish what it was writing.
  ending.set_died(end.killed_ms() != 0 ? killed < stopped + kQuietTime : died_of_term);
  if (end.killed_ms() != 0 && last_change > killed - kQuietTime) ending.set_torn(true);
  return {ending, broken};
}

}  // namespace muster::saving

#include "nodeagent/saving/pace.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/net/event_loop.h"
#include "filetree/saves/file_names.h"
#include "nodeagent/saving/cut_short.h"

namespace muster::saving {
namespace {

using namespace std::chrono_literals;

bool IsBackground(const Tracker& tracker, const std::string& path, const Activity& activity,
                  const struct stat& status, Millis interval) {
  if (!S_ISREG(status.st_mode)) return false;
  if (tracker.IsLog(path) || activity.is_mapped) return true;
  // It stays open while checkpoints come and go, as an HDF5 file of activations or a mapped data set does.
  if (activity.blocked_bursts >= 2) return true;
  if (tracker.IsCheckpoint(path)) return false;
  const Millis now = net::MonotonicNow();
  const Millis open_for = activity.seems_open ? now - activity.first : 0ms;
  const Millis span = activity.last - activity.first;
  const bool keeps_changing = saves::IsLongLivedName(path) ? std::max(span, open_for) >= 1s
                                                           : activity.ticks >= 4 && span >= 2 * kQuietTime;
  if (open_for >= (path.ends_with(".txt") ? kQuietTime : interval)) return true;
  if (!keeps_changing && !activity.is_background) return false;
  const pb::TrackedFile* known = tracker.Known(path);
  const uint64_t saved_size = known == nullptr ? 0 : known->size();
  const auto size = static_cast<uint64_t>(status.st_size);
  // One that is being written anew over its saved version is neither a log nor a status.
  const bool is_regrowing = activity.seems_open && !activity.is_background && size < saved_size;
  const auto seconds = static_cast<uint64_t>((now - activity.unsaved_since.value_or(now)) / 1s);
  return !is_regrowing && size <= saved_size + (seconds + 1) * kLowBytesPerSecond;
}

}  // namespace

Millis Pace::QuietFrom(uint32_t urgency) const {
  if (urgency == 0) return last_change + kQuietTime;
  return urgency >= kMaxUrgency ? 0ms : last_checkpoint_change + (urgency == 1 ? kQuietTime : 250ms);
}

Pace MeasurePace(std::span<Tracker> trackers, Millis interval) {
  Pace pace;
  for (Tracker& tracker : trackers) {
    std::vector<std::string> passed;
    for (auto& [path, activity] : tracker.activity()) {
      if (!activity.unsaved_since || activity.is_deferred || activity.is_held_back) continue;
      const auto status = tracker.Stat(path);
      const pb::TrackedFile* known = tracker.Known(path);
      // A draft or a lock that has come and gone.
      if (!status && !activity.is_offered && (known == nullptr || known->mode() == 0)) {
        passed.push_back(path);
        continue;
      }
      if (status) activity.is_background = IsBackground(tracker, path, activity, *status, interval);
      std::optional<Millis>& since = activity.is_background ? pace.background_since : pace.unsaved_since;
      since = std::min(since.value_or(Millis::max()), activity.unsaved_since.value());
      if (activity.is_background) continue;
      if (activity.last > pace.last_checkpoint_change && tracker.IsCheckpoint(path))
        pace.last_checkpoint_change = activity.last;
      if (activity.last < pace.last_change) continue;
      pace.last_change = activity.last;
      pace.last_path = path;
    }
    for (const std::string& path : passed) tracker.MarkUnchanged(path);
  }
  return pace;
}

std::optional<Millis> MeasureCheckpoint(std::span<Tracker> trackers) {
  std::vector<const Activity*> written;
  for (Tracker& tracker : trackers) {
    for (const auto& [path, activity] : tracker.activity()) {
      if (activity.unsaved_since && activity.was_written && !activity.is_background && !activity.seems_open &&
          tracker.IsCheckpoint(path))
        written.push_back(&activity);
    }
  }
  if (written.empty()) return std::nullopt;
  std::ranges::sort(written, std::greater(), &Activity::last);
  Millis begun = written.front()->begun;
  for (const Activity* activity : written) {
    if (activity->last + kQuietTime > begun) begun = std::min(begun, activity->begun);
  }
  return written.front()->last - begun;
}

void CountBlockedBurst(std::span<Tracker> trackers) {
  Millis burst_end{};
  std::vector<Activity*> open;
  for (Tracker& tracker : trackers) {
    for (auto& [path, activity] : tracker.activity()) {
      if (!activity.unsaved_since || activity.is_deferred || activity.is_background) continue;
      if (activity.seems_open) {
        open.push_back(&activity);
      } else if (!saves::IsAncillaryName(path)) {
        burst_end = std::max(burst_end, activity.last);
      }
    }
  }
  if (net::MonotonicNow() < burst_end + kQuietTime) return;
  for (Activity* activity : open) {
    if (burst_end <= std::max(activity->blocked_burst_end, activity->first)) continue;
    activity->blocked_burst_end = burst_end;
    ++activity->blocked_bursts;
  }
}

std::string FindHalfWritten(std::span<Tracker> trackers, const Pace& pace, uint32_t urgency,
                            Millis interval) {
  for (Tracker& tracker : trackers) {
    for (auto& [path, activity] : tracker.activity()) {
      if (!activity.unsaved_since || activity.is_deferred || activity.is_background) continue;
      activity.seems_open = tracker.IsOpen(path);
      if (!activity.seems_open && !IsCutShort(tracker, path)) continue;
      activity.is_deferred = urgency >= kMaxUrgency &&
                             net::MonotonicNow() - activity.first >= kMaxUrgency * interval &&
                             (activity.ticks == 1 || activity.last + interval < net::MonotonicNow());
      // A broken file that the job has left behind is no part of its later checkpoints.
      activity.is_deferred |=
          !activity.seems_open && activity.last + kQuietTime <= pace.last_checkpoint_change;
      if (!activity.is_deferred)
        return Quoted(path) + (activity.seems_open ? " is open for writing" : " is cut short");
    }
  }
  return "";
}

}  // namespace muster::saving

// Knows which files of one of a replica's directories differ from what has been saved, and when they changed.
// It goes by inotify's events, so its cost follows the changes and not the files. Where it cannot watch, it
// polls.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <set>

#include "common/base/timestamps.h"
#include "common/base/units.h"
#include "filetree/trees/ignore.h"
#include "filetree/trees/tree.h"
#include "nodeagent/saving/dir_watcher.h"
#include "proto/supervisor.pb.h"

namespace muster::saving {

// A moment is quiet when no file has changed for this long.
inline constexpr Millis kQuietTime = std::chrono::seconds(2);

// What has lately happened to one path. Times are on the monotonic clock.
struct Activity {
  // Of its present run of changes, which a quiet time ends unless the file stays open.
  Millis first{};
  Millis last{};
  // How many changes that run has had, counting at most four a second.
  int ticks = 0;
  Millis last_tick{};
  // It rises with each event.
  uint64_t serial = 0;
  // It may differ from what has been saved, and has since this time.
  std::optional<Millis> unsaved_since = {};
  // Its content may have changed, whatever its size and time say.
  bool was_written = false;
  // The last event was a write, and no close.
  bool seems_open = false;
  // Since it was opened, it has blocked the saves of so many bursts, the last of which ended at this time.
  int blocked_bursts = 0;
  Millis blocked_burst_end{};
  // It was renamed into place, so many times, and has not been written to under this name.
  int renames = 0;
  bool is_renamed = false;
  // It was there before its directory was watched, and so may have been renamed.
  bool may_be_renamed = false;
  bool is_new_dir = false;
  // It keeps changing at a low rate, and so holds up no save.
  bool is_background = false;
  // The job writes it through a mapping, which gives no events. Every save reads it, and none waits for it.
  bool is_mapped = false;
  // A save has had to leave it out, and it asks for no other until it changes again.
  bool is_deferred = false;
  // It is the removal of a checkpoint that has no successor yet, and asks for no save.
  bool is_held_back = false;
  // A round has it whose outcome is not known, so the scheduler may have either version.
  bool is_offered = false;
  // As a scan last saw it.
  int64_t scanned_ns = 0;
  // Its blobs, if it was closed when it was hashed and has had no event since.
  std::optional<pb::FileEntry> hashed = {};
};

class Tracker {
 public:
  // `root` is the directory for this process, and `seen` the same for the job.
  Tracker(saves::Area area, std::string root, std::string seen, DirWatcher& watcher);

  // These three come before TakeBaseline. The first takes patterns as in .gitignore.
  void SetScratch(const std::vector<std::string>& patterns);
  void Exclude(const std::string& path) { excluded_.insert(path); }
  // Of the names that the directory has now, none is looked at again.
  void KeepOnlyNewNames();
  // For a directory whose changes give no events.
  void Poll(const std::string& dir) { polled_.insert(dir); }
  void MarkAsLog(const std::string& path) { logs_.insert(path); }

  // Takes the present files for unchanged. With `is_base`, they will be there again in the next attempt.
  void TakeBaseline(bool is_base, bool watches);
  // After that: `entries` are what was written there. With `is_stored`, they came from the job's own saves.
  void Recognize(const trees::Entries& entries, bool is_stored);
  // Has the next save include a file although it has not changed.
  void SaveAgain(const std::string& path);
  // For a tracker that takes over: all that is known, or only what has been saved since the baseline.
  [[nodiscard]] pb::TrackedArea Export(bool only_saved) const;
  void Import(const pb::TrackedArea& state);

  // An event from `since` or later.
  void OnEvent(const DirWatcher::Event& event, Millis since);
  // Finds the changes below `dir` by size and time, and watches all of it.
  void Scan(const std::string& dir, Millis since);
  void ScanPolled(Millis since);
  // For a job that has ended: gives its user the right to read what it changed. Stat has the former modes.
  void OpenUp();
  // For a file that the job has mapped for writing. A new one that is still being filled stays as it is.
  void NoteMapped(const std::string& path);
  // Counts the path as changed.
  Activity& Touch(const std::string& path, Millis when);

  // Records what has been saved of a path. It stays changed if it has had events since `serial`.
  void Settle(const std::string& path, pb::TrackedFile saved, uint64_t serial, bool may_differ);
  // For a path that turns out to be unchanged.
  void Dismiss(const std::string& path);

  // Absent if nothing that can be saved is there.
  [[nodiscard]] std::optional<struct stat> Stat(const std::string& path) const;
  // Null if the path was never known. Its mode is 0 if it has been removed.
  [[nodiscard]] const pb::TrackedFile* Known(const std::string& path) const;
  [[nodiscard]] std::string PathOf(const std::string& path) const {
    return root_ + "/" + (path.empty() ? "." : path);
  }
  [[nodiscard]] bool IsLog(const std::string& path) const;
  [[nodiscard]] bool IsCheckpoint(const std::string& path) const;
  // Whether a process has it open for writing, or mapped so.
  [[nodiscard]] bool IsOpen(const std::string& path) const;

  [[nodiscard]] saves::Area area() const { return area_; }
  [[nodiscard]] const std::string& root() const { return root_; }
  [[nodiscard]] const std::string& seen() const { return seen_; }
  [[nodiscard]] bool polls() const { return !polled_.empty(); }
  [[nodiscard]] const std::map<std::string, pb::TrackedFile>& known() const { return known_; }
  std::map<std::string, Activity>& activity() { return activity_; }
  // The paths that are renamed into place and not yet saved.
  std::set<std::string>& renamed() { return renamed_; }
  // Why some files cannot be saved. Empty if all can.
  [[nodiscard]] std::string Trouble() const { return troubles_.empty() ? "" : troubles_.begin()->second; }
  void SetTrouble(const std::string& path, const std::string& text);

 private:
  using Visit = std::function<void(const std::string&, const struct stat&)>;
  // A directory that holds a virtual environment.
  struct Venv {
    bool is_conda = false;
    // Without other files, not even the directory is kept.
    bool has_other_files = false;
  };

  [[nodiscard]] bool IsExcluded(const std::string& path, bool is_directory) const;
  [[nodiscard]] bool IsInVenv(const std::string& path) const;
  void ReviewVenv(const std::string& dir, Millis since);
  void NoteVenv(const std::string& dir, const std::vector<std::string>& names);
  void Walk(const std::string& dir, bool watches, const Visit& visit);
  void TouchKnownBelow(const std::string& dir, Millis when);
  [[nodiscard]] Millis TimeOfChange(const std::string& path, Millis since) const;

  const saves::Area area_;
  const std::string root_;
  const std::string seen_;
  DirWatcher& watcher_;
  trees::IgnoreRules scratch_;
  std::set<std::string> excluded_;
  std::map<std::string, Venv> venvs_;
  std::set<std::string> polled_;
  std::set<std::string> logs_;
  // Their `path` is empty.
  std::map<std::string, pb::TrackedFile> known_;
  std::set<std::string> saved_;
  std::map<std::string, Activity> activity_;
  std::set<std::string> renamed_;
  std::map<std::string, mode_t> former_modes_;
  std::map<std::string, std::string> troubles_;
  // The cookie of the newest rename, and what was known of its source.
  std::pair<uint32_t, Activity> moved_;
  uint64_t serial_ = 0;
};

// When a file last changed, on the monotonic clock, and no earlier than `since`.
Millis ChangeTimeOf(int64_t changed_ns, Millis since);
// The fields that come from stat.
pb::TrackedFile StateOf(const struct stat& status);
// Of a file's blobs or a link's target. Never 0.
uint64_t DigestOf(const pb::FileEntry& entry);

}  // namespace muster::saving

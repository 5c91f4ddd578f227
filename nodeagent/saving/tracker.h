// Tracks which files in one of a replica's areas differ from what has been saved, and when they changed. A
// Tracker follows inotify events, so its cost grows with the changes rather than with the files. It polls the
// directories that it cannot watch. Paths are relative to the area. Not thread-safe.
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
  // The first and last change of the current run. A pause of kQuietTime ends a run, unless the file stays
  // open.
  Millis first{};
  Millis last{};
  // When the writing began, even if that was under another name.
  Millis begun{};
  // The number of changes in the current run, counting at most four a second.
  int ticks = 0;
  Millis last_tick{};
  // Increases with each event on the path.
  uint64_t serial = 0;
  // Since when the path may differ from what has been saved. Absent if it does not.
  std::optional<Millis> unsaved_since = {};
  // The content may have changed, even if size and mtime are the same.
  bool was_written = false;
  // The last event was a write or a creation, and no close has followed.
  bool seems_open = false;
  // How many bursts of writes to other files this file has stayed open through, and when the last one ended.
  int blocked_bursts = 0;
  Millis blocked_burst_end{};
  // How often a file was renamed to this path.
  int renames = 0;
  // The file was renamed into place, and has not been reopened for writing under this name.
  bool is_renamed = false;
  // A scan found the file, with no event, so it may have been renamed into place.
  bool may_be_renamed = false;
  // The path is a directory that was created since the last save.
  bool is_new_dir = false;
  // The file keeps changing at a low rate, like a log, and so delays no save.
  bool is_background = false;
  // The job writes the file through a mapping, which gives no events. Saves reread it, and none waits for it.
  bool is_mapped = false;
  // A save had to leave the file out. It triggers no further save until it changes again.
  bool is_deferred = false;
  // The change is the removal of a checkpoint that has no successor yet. It triggers no save.
  bool is_held_back = false;
  // The change was sent in a save whose outcome is unknown, so the scheduler may have either version.
  bool is_offered = false;
  // The file's ctime at the last scan.
  int64_t scanned_ns = 0;
  // The file's entry with its blobs, if the file was closed when it was hashed and has had no event since.
  std::optional<pb::FileEntry> hashed = {};
};

class Tracker {
 public:
  // `root` is the area's directory as this process sees it, and `seen` as the job sees it.
  Tracker(saves::Area area, std::string root, std::string seen, DirWatcher& watcher);

  // Call SetScratch, Exclude and KeepOnlyNewNames before TakeBaseline.
  //
  // Ignores the paths that match `patterns`, which are as in .gitignore.
  void SetScratch(const std::vector<std::string>& patterns);
  void Exclude(const std::string& path) { excluded_.insert(path); }
  // Excludes every name that the area's top directory has now.
  void KeepOnlyNewNames();
  // Has ScanPolled cover `dir`, a directory whose changes give no events.
  void Poll(const std::string& dir) { polled_.insert(dir); }
  void MarkAsLog(const std::string& path) { logs_.insert(path); }

  // Records the present files as unchanged. `is_base` says that the next attempt will have them again without
  // a save, as from the snapshot. `watches` also starts to watch the directories.
  void TakeBaseline(bool is_base, bool watches);
  // After TakeBaseline: learns the files' hashes from the `entries` that they were written from. `is_stored`
  // says that the entries come from the job's own saves.
  void LearnHashes(const trees::Entries& entries, bool is_stored);
  // Has the next save include a file although it has not changed.
  void SaveAgain(const std::string& path);
  // For a scheduler that has lost saves, and has `stored` of this area instead: has the next save bring that
  // up to date. `position` is this replica's.
  void SaveAllAgain(const trees::Entries& stored, uint32_t position, bool in_gang);
  // Has the next save try again to store the files that are only on this node.
  void SaveHeldAgain();
  // The state for a tracker that takes over through Import: all of it, or only what has been saved since the
  // baseline.
  [[nodiscard]] pb::TrackedArea Export(bool only_saved) const;
  void Import(const pb::TrackedArea& state);

  // Applies an inotify event that happened at `since` or later.
  void OnEvent(const DirWatcher::Event& event, Millis since);
  // Finds the changes below `dir` by comparing with stat, and watches all directories there. No change is
  // dated before `since`.
  void Scan(const std::string& dir, Millis since);
  void ScanPolled(Millis since);
  // For a job that has ended: makes the changed files and directories readable by their owner. Stat goes on
  // reporting the former modes.
  void MakeReadable();
  // Marks a file that the job has mapped for writing as a background file. Has no effect on a foreground file
  // with unsaved changes, which may still be being filled.
  void NoteMapped(const std::string& path);
  // Counts the path as changed.
  Activity& Touch(const std::string& path, Millis when);

  // Records `saved` as the saved state of `path`. The path still counts as changed if it has had events since
  // `serial`, or if `may_differ`.
  void MarkSaved(const std::string& path, pb::TrackedFile saved, uint64_t serial, bool may_differ);
  // Marks a path that counted as changed as unchanged.
  void MarkUnchanged(const std::string& path);

  // The result of lstat, or nullopt unless the path is a regular file, a directory or a link.
  [[nodiscard]] std::optional<struct stat> Stat(const std::string& path) const;
  // The path's state at its last save or at the baseline. Null if the path was never known; the mode is 0 if
  // it has been removed.
  [[nodiscard]] const pb::TrackedFile* Known(const std::string& path) const;
  [[nodiscard]] std::string PathOf(const std::string& path) const {
    return root_ + "/" + (path.empty() ? "." : path);
  }
  [[nodiscard]] bool IsLog(const std::string& path) const;
  [[nodiscard]] bool IsCheckpoint(const std::string& path) const;
  // Whether any process has the file open or mapped for writing.
  [[nodiscard]] bool IsOpen(const std::string& path) const;

  [[nodiscard]] saves::Area area() const { return area_; }
  [[nodiscard]] const std::string& root() const { return root_; }
  [[nodiscard]] const std::string& seen() const { return seen_; }
  [[nodiscard]] bool polls() const { return !polled_.empty(); }
  [[nodiscard]] const std::map<std::string, pb::TrackedFile>& known() const { return known_; }
  std::map<std::string, Activity>& activity() { return activity_; }
  // The paths that have been renamed into place and not yet saved.
  std::set<std::string>& renamed() { return renamed_; }
  // Why some files cannot be saved. Empty if all can.
  [[nodiscard]] std::string Trouble() const { return troubles_.empty() ? "" : troubles_.begin()->second; }
  void SetTrouble(const std::string& path, const std::string& text);

 private:
  using Visit = std::function<void(const std::string&, const struct stat&)>;
  // A directory that holds a virtual environment.
  struct Venv {
    bool is_conda = false;
    // Whether the directory also has files that are not the environment's. If not, the directory itself is
    // not saved either.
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
  // By path. The values' own `path` fields are empty.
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

// Converts a file's ctime to the monotonic clock. The result is no earlier than `since`.
Millis ChangeTimeOf(int64_t changed_ns, Millis since);
// A TrackedFile with only the fields that come from stat.
pb::TrackedFile StateOf(const struct stat& status);
// A hash of a file's blob names or of a link's target. Never 0.
uint64_t DigestOf(const pb::FileEntry& entry);

}  // namespace muster::saving

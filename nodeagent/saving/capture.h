// Lists and hashes a replica's changed files at one moment, so that they can be sent as one save.
#pragma once

#include <span>

#include "nodeagent/saving/tracker.h"

namespace muster::saving {

// One changed path. `entry` goes to the scheduler, and `state` to the Tracker once the change is saved.
struct Change {
  pb::FileEntry entry;
  pb::TrackedFile state;
  // This field and the next three are copied from the path's Activity.
  uint64_t serial = 0;
  Millis first{};
  Millis last{};
  bool is_background = false;
  // An earlier save left this file out.
  bool was_deferred = false;
  // The file was open for writing, so a mapping may have changed it since without an event or a new mtime.
  bool was_open = false;
  // Valid for a limited number of files. They stay open, so that a checkpoint can be sent whole while the
  // next one takes its place.
  Fd file = {};
};

// By path.
using Changes = std::map<std::string, Change>;

class Capture {
 public:
  // The occasion of the save.
  enum class Moment {
    // A periodic save. It skips the files that an earlier save deferred.
    kQuiet,
    // The job has asked for a save, or renamed a checkpoint into place.
    kOnRequest,
    // The replica has ended without success.
    kEnd,
    // The replica has succeeded, so even the removal of its last checkpoint is saved.
    kSuccess,
  };
  using Choice = std::function<bool(saves::Area, const std::string&)>;

  // Lists the changes that `chosen` accepts, or all if `chosen` is empty. This is quick: no file is read.
  Capture(std::span<Tracker> trackers, Moment moment, const Choice& chosen = {});

  // Reads and hashes the files, and drops those that prove unchanged. Fails with kConflict if a file changes
  // meanwhile, except that a background file is then left for the next save.
  Status Hash(const trees::Meter& meter);
  // Reads blob `index` of a changed file. If the file has been overwritten since Hash, the content may no
  // longer match the blob's name.
  Result<std::string> Read(saves::Area area, const pb::FileEntry& file, int index);
  // Call this before asking the scheduler to save the changes. Until the outcome is known, the trackers then
  // assume that the scheduler may have either version of each file.
  void MarkOffered();
  // Tells the trackers that the changes have been saved.
  void Commit();
  // Leaves a change for a later save.
  void Defer(Tracker& tracker, const std::string& path);

  [[nodiscard]] bool empty() const;
  [[nodiscard]] bool is_final() const { return moment_ >= Moment::kEnd; }
  [[nodiscard]] std::span<Tracker> trackers() const { return trackers_; }
  Changes& changes(saves::Area area) { return changes_[area]; }

 private:
  void List(Tracker& tracker, const Choice& chosen);
  void AddRemoval(Tracker& tracker, const std::string& path, bool is_hidden);
  void AddPresent(Tracker& tracker, const std::string& path, const struct stat& status);
  void DissolveLists(Tracker& tracker);
  void HoldBackRemovals(Tracker& tracker);
  [[nodiscard]] std::optional<pb::FileEntry::Place> PlaceOf(const Tracker& tracker,
                                                            const pb::FileEntry& link) const;
  Status HashFile(Tracker& tracker, Change& change, const std::function<void(uint64_t)>& advance);
  Status HashBlobs(int fd, pb::FileEntry& entry, const std::function<void(uint64_t)>& advance);
  Result<int> FdOf(const Tracker& tracker, const Change& change);

  std::span<Tracker> trackers_;
  Moment moment_;
  saves::PerArea<Changes> changes_;
  size_t open_files_ = 0;
  // The file that was opened last, among those without a Change::file.
  std::pair<const Change*, Fd> spare_;
  // Hashed content by blob name, kept so that a small file may change again while it is being sent.
  std::map<std::string, std::string> contents_;
  size_t content_bytes_ = 0;
};

}  // namespace muster::saving

// A replica's changed files at one moment, ready to be sent.
#pragma once

#include <span>

#include "nodeagent/saving/tracker.h"

namespace muster::saving {

struct Change {
  pb::FileEntry entry;
  pb::TrackedFile state;
  // As in its Activity.
  uint64_t serial = 0;
  Millis first{};
  Millis last{};
  bool is_background = false;
  // Saves have gone on without it.
  bool was_deferred = false;
  // A mapping may have changed it since, with no event and no new time.
  bool was_open = false;
  // Some stay open, so that a checkpoint can be sent whole while the next takes its place.
  Fd file = {};
};

// By path.
using Changes = std::map<std::string, Change>;

class Capture {
 public:
  enum class Moment {
    // Without the files that an earlier save had to leave out.
    kQuiet,
    kOnRequest,
    kEnd,
    // The job has succeeded, and so meant whatever it has removed.
    kSuccess,
  };
  using Choice = std::function<bool(saves::Area, const std::string&)>;

  // Lists the changes, which is quick. Without `chosen`, all of them.
  Capture(std::span<Tracker> trackers, Moment moment, const Choice& chosen = {});

  // Reads the files, and drops those that prove unchanged. kConflict if one changes meanwhile, except that
  // a background file is then left for the next save.
  Status Hash(const trees::Meter& meter);
  // The content of a blob of one of the changes, unless the file has been overwritten.
  Result<std::string> Read(saves::Area area, const pb::FileEntry& file, int index);
  // Until the outcome is known, the scheduler may or may not have these changes.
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
  Result<int> FdOf(const Tracker& tracker, const Change& change);

  std::span<Tracker> trackers_;
  Moment moment_;
  saves::PerArea<Changes> changes_;
  size_t open_files_ = 0;
  // The one file that is open besides those.
  std::pair<const Change*, Fd> spare_;
  // Blobs by name, so that a small file may change again while it is being sent.
  std::map<std::string, std::string> contents_;
  size_t content_bytes_ = 0;
};

}  // namespace muster::saving

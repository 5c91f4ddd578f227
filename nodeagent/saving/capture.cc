#include "nodeagent/saving/capture.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <mutex>

#include "common/base/parallel.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/net/event_loop.h"
#include "filetree/saves/file_names.h"
#include "filetree/saves/stored_changes.h"

namespace muster::saving {
namespace {

using Kind = pb::FileEntry;

constexpr size_t kMaxOpenFiles = 512;
constexpr size_t kMaxContentBytes = size_t{64} << 20;
// The names of a larger file's blobs would fill half of a tree. It stays on its node.
constexpr uint64_t kLargestHashedFile = uint64_t{1} << 40;

bool IsPresent(const pb::TrackedFile* known) { return known != nullptr && known->mode() != 0; }

bool HasSameStat(const pb::TrackedFile& a, const pb::TrackedFile& b) {
  return a.mode() == b.mode() && a.size() == b.size() && a.modified_ns() == b.modified_ns();
}

// After a `chmod` or a `touch`, say. An offered change may be what the scheduler has, so that is never
// certain.
void MarkIfSameContent(const pb::TrackedFile* known, const Activity& activity, Change& change) {
  if (!IsPresent(known) || activity.is_offered || !known->list().empty() ||
      (known->mode() & S_IFMT) != (change.state.mode() & S_IFMT))
    return;
  if (!S_ISDIR(known->mode()) && (known->digest() == 0 || known->digest() != change.state.digest())) return;
  change.entry.set_same_content(true);
  change.entry.set_of_base(known->of_base());
  if (activity.was_written) change.entry.set_written_ns(WallMicros() * 1000);
}

Error ChangedWhileRead(const pb::FileEntry& entry) {
  return {ErrorCode::kConflict, Quoted(entry.path()) + " changed while it was being read"};
}

bool IsHoleAt(int fd, uint64_t offset) {
  const off_t data = lseek(fd, static_cast<off_t>(offset), SEEK_DATA);
  return data < 0 ? errno == ENXIO : std::cmp_greater_equal(data, offset + trees::kBlobBytes);
}

// Whether the file still begins with all that was saved of it.
bool OnlyGrew(int fd, const pb::TrackedFile* known, uint64_t size) {
  if (!IsPresent(known) || known->size() == 0) return true;
  const uint64_t offset = (known->size() - 1) / trees::kBlobBytes * trees::kBlobBytes;
  const auto ending = ReadAt(fd, offset, known->size() - offset);
  return size >= known->size() && ending.ok() && trees::NameOf(*ending) == known->last_blob();
}

// A slow checkpoint only grows too, so growth alone does not make a log.
bool IsLogChange(const Tracker& tracker, const Change& change, int fd) {
  const std::string& path = change.entry.path();
  const pb::TrackedFile* known = tracker.Known(path);
  const bool has_grown = IsPresent(known) && known->size() > 0 && change.entry.size() > known->size();
  const bool behaves_so = saves::IsLongLivedName(path)
                              ? change.is_background || has_grown
                              : change.is_background && (has_grown || change.was_open);
  if (saves::IsRotatingLogName(path)) return true;
  if (tracker.IsLog(path)) return OnlyGrew(fd, known, change.entry.size()) || !known->is_stored();
  if (!behaves_so || !OnlyGrew(fd, known, change.entry.size())) return false;
  const auto start = ReadAt(fd, 0, 4096);
  return start.ok() && start->find('\0') == std::string::npos;
}

}  // namespace

Capture::Capture(std::span<Tracker> trackers, Moment moment, const Choice& chosen)
    : trackers_(trackers), moment_(moment) {
  for (Tracker& tracker : trackers_) List(tracker, chosen);
}

void Capture::List(Tracker& tracker, const Choice& chosen) {
  const auto is_wanted = [&](const auto& each) {
    return each.second.unsaved_since && (moment_ != Moment::kQuiet || !each.second.is_deferred) &&
           (!chosen || chosen(tracker.area(), each.first));
  };
  // A write through one hard link gives no event for the others.
  if (!chosen && std::ranges::any_of(tracker.activity(), [&](const auto& each) {
        const auto status = is_wanted(each) ? tracker.Stat(each.first) : std::nullopt;
        return status && S_ISREG(status->st_mode) && status->st_nlink > 1;
      })) {
    tracker.Scan("", Millis(0));
  }
  if (is_final()) DissolveLists(tracker);
  std::vector<std::string> paths;
  for (const auto& each : tracker.activity()) {
    if (is_wanted(each)) paths.push_back(each.first);
  }
  // Directories by path: whether something that is no directory has taken the place of it or of one above.
  std::map<std::string, bool> hidden = {{"", false}};
  const std::function<bool(const std::string&)> is_hidden = [&](const std::string& dir) {
    if (const auto found = hidden.find(dir); found != hidden.end()) return found->second;
    const auto status = tracker.Stat(dir);
    return hidden[dir] = is_hidden(saves::ParentOf(dir)) || (status && !S_ISDIR(status->st_mode));
  };
  for (const std::string& path : paths) {
    const bool has_no_place = is_hidden(saves::ParentOf(path));
    const auto status = has_no_place ? std::nullopt : tracker.Stat(path);
    if (const Status fits = trees::CheckPath(path); status && !fits.ok()) {
      tracker.SetTrouble(path, fits.error().message);
      Defer(tracker, path);
    } else if (status) {
      AddPresent(tracker, path, *status);
    } else if (!has_no_place && access(tracker.PathOf(path).c_str(), F_OK) != 0 && errno == EACCES) {
      Defer(tracker, path);
    } else {
      AddRemoval(tracker, path, has_no_place);
    }
  }
  if (moment_ != Moment::kSuccess) HoldBackRemovals(tracker);
}

// A list cannot lose one of its files, so the rest of them count as new.
void Capture::DissolveLists(Tracker& tracker) {
  std::set<std::string> lists;
  for (const auto& [path, activity] : tracker.activity()) {
    const pb::TrackedFile* known = tracker.Known(path);
    if (IsPresent(known) && !known->list().empty() && !tracker.Stat(path)) lists.insert(known->list());
  }
  if (lists.empty()) return;
  for (const auto& [path, known] : tracker.known()) {
    if (lists.contains(known.list())) tracker.Touch(path, Millis(0)).is_offered = true;
  }
  for (const std::string& list : lists) tracker.Touch(list, Millis(0)).is_offered = true;
}

void Capture::AddRemoval(Tracker& tracker, const std::string& path, bool is_hidden) {
  const Activity& activity = tracker.activity().at(path);
  const pb::TrackedFile* known = tracker.Known(path);
  if (!IsPresent(known) && !activity.is_offered) return tracker.MarkUnchanged(path);
  if (IsPresent(known) && !known->list().empty() && !is_final()) return Defer(tracker, path);
  Change& change = changes_[tracker.area()][path] = {.serial = activity.serial,
                                                     .first = activity.first,
                                                     .last = activity.last,
                                                     .is_background = activity.is_background};
  // The file that has replaced its directory says it all, so the entry stays without a kind.
  if (is_hidden) return;
  change.entry.set_path(path);
  change.entry.set_kind(Kind::REMOVED);
  change.entry.set_modified_ns(WallMicros() * 1000);
  if (known == nullptr) return;
  change.entry.set_of_base(known->of_base());
  // One replica often deletes an old checkpoint for all. In a directory that it only fetched, another may be
  // at work.
  change.entry.set_with_contents(S_ISDIR(known->mode()) && known->is_own() &&
                                 (tracker.area() == pb::Area::CHECKPOINT || saves::HasDigit(BaseName(path))));
}

void Capture::AddPresent(Tracker& tracker, const std::string& path, const struct stat& status) {
  const Activity& activity = tracker.activity().at(path);
  const pb::TrackedFile* known = tracker.Known(path);
  Change change{.state = StateOf(status),
                .serial = activity.serial,
                .first = activity.first,
                .last = activity.last,
                .is_background = activity.is_background,
                .was_deferred = activity.is_deferred};
  const bool is_same = known != nullptr && (S_ISDIR(status.st_mode) ? known->mode() == status.st_mode
                                                                    : HasSameStat(*known, change.state) &&
                                                                          known->inode() == status.st_ino &&
                                                                          !activity.was_written);
  if (is_same && !activity.is_offered) return tracker.MarkUnchanged(path);
  Kind& entry = change.entry;
  entry.set_path(path);
  entry.set_kind(S_ISDIR(status.st_mode)   ? Kind::DIRECTORY
                 : S_ISLNK(status.st_mode) ? Kind::LINK
                                           : Kind::FILE);
  if (entry.kind() != Kind::LINK) entry.set_mode(status.st_mode & 0777);
  entry.set_modified_ns(change.state.modified_ns());
  if (entry.kind() == Kind::LINK) {
    std::error_code gone;
    entry.set_target(std::filesystem::read_symlink(tracker.PathOf(path), gone).string());
    if (gone) return;
    if (const auto place = PlaceOf(tracker, entry)) *entry.mutable_leads_to() = *place;
  } else if (entry.kind() == Kind::FILE) {
    entry.set_size(status.st_size);
    change.was_open = !is_final() && tracker.IsOpen(path);
    auto file =
        open_files_ < kMaxOpenFiles ? Open(tracker.PathOf(path), O_RDONLY | O_NOFOLLOW | O_NONBLOCK) : Fd();
    if (file.ok()) change.file = std::move(*file);
    open_files_ += change.file.valid() ? 1 : 0;
  } else {
    MarkIfSameContent(known, activity, change);
  }
  changes_[tracker.area()][path] = std::move(change);
}

// A program may delete its only checkpoint before it writes the next. The saved one stays until a newer is
// there.
void Capture::HoldBackRemovals(Tracker& tracker) {
  Changes& changes = changes_[tracker.area()];
  const auto is_state = [&](const std::string& path, const pb::TrackedFile& file) {
    return S_ISREG(file.mode()) && !saves::IsAncillaryName(path) &&
           (tracker.area() == pb::Area::CHECKPOINT || saves::IsCheckpointName(path));
  };
  std::optional<int64_t> newest_removed;
  for (const auto& [path, change] : changes) {
    const pb::TrackedFile* known = tracker.Known(path);
    if (change.entry.kind() == Kind::REMOVED && known != nullptr && known->is_stored() &&
        is_state(path, *known))
      newest_removed = std::max(newest_removed.value_or(0), known->modified_ns());
  }
  if (!newest_removed) return;
  for (const auto& [path, change] : changes) {
    if (is_state(path, change.state)) return;
  }
  for (const auto& [path, known] : tracker.known()) {
    if (known.is_stored() && known.modified_ns() >= *newest_removed && !changes.contains(path) &&
        is_state(path, known))
      return;
  }
  std::vector<std::string> removed;
  for (const auto& [path, change] : changes) {
    if (change.entry.kind() == Kind::REMOVED) removed.push_back(path);
  }
  // They are looked at again with the next save, but ask for none.
  for (const std::string& path : removed) {
    changes.erase(path);
    tracker.activity().at(path).is_held_back = true;
  }
}

std::optional<pb::FileEntry::Place> Capture::PlaceOf(const Tracker& tracker,
                                                     const pb::FileEntry& link) const {
  const std::string target =
      Normalize(Resolve(Resolve(tracker.seen(), saves::ParentOf(link.path())), link.target()));
  std::optional<pb::FileEntry::Place> place;
  size_t longest = 0;
  for (const Tracker& each : trackers_) {
    // Where the working directory is a container's root, most of it is the image's.
    if (!IsWithin(target, each.seen()) || each.seen().size() <= longest) continue;
    longest = each.seen().size();
    place.emplace().set_area(each.area());
    place->set_path(target.substr(std::min(each.seen() == "/" ? 1 : longest + 1, target.size())));
  }
  return place;
}

Status Capture::Hash(const trees::Meter& meter) {
  uint64_t total = 0;
  uint64_t done = 0;
  for (const Changes& changes : changes_) {
    for (const auto& [path, change] : changes) total += change.entry.size();
  }
  for (Tracker& tracker : trackers_) {
    Changes& changes = changes_[tracker.area()];
    for (auto next = changes.begin(); next != changes.end();) {
      auto& [path, change] = *next++;
      if (change.entry.kind() != Kind::FILE) continue;
      const Status hashed = HashFile(tracker, change, [&](uint64_t bytes) { meter(done += bytes, total); });
      spare_ = {};
      const pb::TrackedFile* known = tracker.Known(path);
      const bool is_conflict = !hashed.ok() && hashed.error().code == ErrorCode::kConflict;
      if (is_conflict && !change.is_background) return hashed;
      if (is_conflict) {
        changes.erase(std::string(path));
      } else if (!hashed.ok()) {
        tracker.SetTrouble(path, hashed.error().message);
        Defer(tracker, std::string(path));
      } else if (known != nullptr && HasSameStat(*known, change.state) &&
                 known->digest() == change.state.digest() && !tracker.activity()[path].is_offered) {
        Activity& activity = tracker.activity()[path];
        activity.is_deferred = change.was_open && !activity.is_mapped;
        if (!change.was_open && activity.serial == change.serial) tracker.MarkUnchanged(path);
        changes.erase(std::string(path));
      } else {
        MarkIfSameContent(known, tracker.activity()[path], change);
      }
    }
  }
  return {};
}

Status Capture::HashFile(Tracker& tracker, Change& change, const std::function<void(uint64_t)>& advance) {
  Kind& entry = change.entry;
  const Error changed = ChangedWhileRead(entry);
  if (entry.size() > kLargestHashedFile) return {};
  const auto fd = FdOf(tracker, change);
  if (IsMissing(fd)) return changed;
  MUSTER_TRY(fd);
  Activity& activity = tracker.activity()[entry.path()];
  const bool is_cached =
      activity.hashed && activity.serial == change.serial && activity.hashed->size() == entry.size();
  if (is_cached) *entry.mutable_blobs() = activity.hashed->blobs();
  if (!is_cached) MUSTER_TRY(HashBlobs(*fd, entry, advance));
  entry.set_is_log(IsLogChange(tracker, change, *fd));
  struct stat status{};
  if (fstat(*fd, &status) != 0 || status.st_ino != change.state.inode()) return changed;
  const bool has_moved =
      std::cmp_not_equal(status.st_size, entry.size()) || NanosOf(status.st_mtim) != entry.modified_ns();
  if (has_moved && !(entry.is_log() && std::cmp_greater(status.st_size, entry.size()))) return changed;
  // A status file is empty for a moment each time that it is written anew.
  const pb::TrackedFile* known = tracker.Known(entry.path());
  if (change.is_background && !entry.is_log() && entry.size() == 0 && moment_ != Moment::kSuccess &&
      (change.was_open || is_final()) && IsPresent(known) && known->size() > 0) {
    return changed;
  }
  change.state.set_digest(DigestOf(entry));
  if (!entry.blobs().empty()) change.state.set_last_blob(*entry.blobs().rbegin());
  if (!change.was_open && !has_moved && activity.serial == change.serial) activity.hashed = entry;
  return {};
}

Status Capture::HashBlobs(int fd, pb::FileEntry& entry, const std::function<void(uint64_t)>& advance) {
  // More would take too much from the training.
  constexpr size_t kMostThreads = 4;
  constexpr size_t kBlobsPerThread = 4;
  std::vector<std::string> names((entry.size() + trees::kBlobBytes - 1) / trees::kBlobBytes);
  std::mutex mutex;
  MUSTER_TRY(ParallelFor(
      names.size(), std::min(kMostThreads, 1 + names.size() / kBlobsPerThread), [&](size_t index) -> Status {
        const uint64_t size = trees::BlobSize(entry, static_cast<int>(index));
        const bool is_hole = size == trees::kBlobBytes && IsHoleAt(fd, index * trees::kBlobBytes);
        auto content = is_hole ? std::string() : ReadAt(fd, index * trees::kBlobBytes, size);
        if (!content.ok()) return content.error().At(Printable(entry.path()));
        if (!is_hole && content->size() != size) return ChangedWhileRead(entry);
        names[index] = is_hole ? trees::NameOfZeros() : trees::NameOf(*content);
        const std::scoped_lock lock(mutex);
        advance(size);
        if (!is_hole && !is_final() && content_bytes_ + size <= kMaxContentBytes &&
            contents_.try_emplace(names[index], std::move(*content)).second)
          content_bytes_ += size;
        return {};
      }));
  entry.mutable_blobs()->Assign(names.begin(), names.end());
  return {};
}

Result<int> Capture::FdOf(const Tracker& tracker, const Change& change) {
  if (change.file.valid()) return change.file.get();
  if (spare_.first != &change) {
    MUSTER_ASSIGN(Fd file, Open(tracker.PathOf(change.entry.path()), O_RDONLY | O_NOFOLLOW | O_NONBLOCK));
    spare_ = {&change, std::move(file)};
  }
  return spare_.second.get();
}

Result<std::string> Capture::Read(saves::Area area, const pb::FileEntry& file, int index) {
  const auto content = index < file.blobs_size() ? contents_.find(file.blobs(index)) : contents_.end();
  if (content != contents_.end()) return content->second;
  MUSTER_ASSIGN(const int fd,
                FdOf(*std::ranges::find(trackers_, area, &Tracker::area), changes_[area].at(file.path())));
  return ReadAt(fd, index * trees::kBlobBytes, trees::BlobSize(file, index));
}

void Capture::MarkOffered() {
  contents_.clear();
  spare_ = {};
  for (Tracker& tracker : trackers_) {
    for (auto& [path, change] : changes_[tracker.area()]) {
      change.file.Close();
      const auto activity = tracker.activity().find(path);
      (activity != tracker.activity().end() ? activity->second : tracker.Touch(path, net::MonotonicNow()))
          .is_offered = true;
    }
  }
}

void Capture::Commit() {
  for (Tracker& tracker : trackers_) {
    for (auto& [path, change] : changes_[tracker.area()])
      tracker.MarkSaved(path, std::move(change.state), change.serial,
                        change.was_open && !change.entry.is_log());
  }
}

void Capture::Defer(Tracker& tracker, const std::string& path) {
  tracker.activity()[path].is_deferred = true;
  spare_ = {};
  changes_[tracker.area()].erase(path);
}

bool Capture::empty() const { return std::ranges::all_of(changes_, &Changes::empty); }

}  // namespace muster::saving

#include "nodeagent/saving/tracker.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/net/event_loop.h"
#include "filetree/saves/file_names.h"
#include "filetree/saves/stored_changes.h"

namespace muster::saving {
namespace {

using saves::ChildOf;
using saves::ParentOf;

constexpr Millis kTickTime{250};
// An event that is read this soon needs no other date.
constexpr Millis kFreshEvent{50};

bool CanBeSaved(const struct stat& status) {
  return S_ISREG(status.st_mode) || S_ISDIR(status.st_mode) || S_ISLNK(status.st_mode);
}

bool LooksUnchanged(const pb::TrackedFile& known, const struct stat& status) {
  return known.mode() == status.st_mode &&
         (S_ISDIR(status.st_mode) ||
          (known.inode() == status.st_ino && std::cmp_equal(known.size(), status.st_size) &&
           known.modified_ns() == NanosOf(status.st_mtim) && known.changed_ns() == NanosOf(status.st_ctim)));
}

}  // namespace

Millis ChangeTimeOf(int64_t changed_ns, Millis since) {
  const Millis now = net::MonotonicNow();
  return std::clamp(now - Millis(WallMicros() / 1000 - changed_ns / 1'000'000), std::min(since, now), now);
}

pb::TrackedFile StateOf(const struct stat& status) {
  pb::TrackedFile state;
  state.set_mode(status.st_mode);
  state.set_size(S_ISDIR(status.st_mode) ? 0 : status.st_size);
  state.set_inode(status.st_ino);
  state.set_modified_ns(NanosOf(status.st_mtim));
  state.set_changed_ns(NanosOf(status.st_ctim));
  return state;
}

uint64_t DigestOf(const pb::FileEntry& entry) {
  return std::hash<std::string>()(entry.target() + Join(entry.blobs(), "")) | 1;
}

Tracker::Tracker(saves::Area area, std::string root, std::string seen, DirWatcher& watcher)
    : area_(area), root_(std::move(root)), seen_(std::move(seen)), watcher_(watcher) {}

void Tracker::SetScratch(const std::vector<std::string>& patterns) {
  for (const std::string& pattern : patterns) {
    // A shell may have made it absolute, or put "./" in front.
    const bool is_absolute = IsWithin(pattern, seen_) && pattern != seen_;
    scratch_.Add("/", is_absolute                 ? pattern.substr(seen_.size())
                      : pattern.starts_with("./") ? pattern.substr(1)
                                                  : pattern);
  }
}

void Tracker::KeepOnlyNewNames() {
  const auto names = ListDir(root_);
  if (names.ok()) excluded_.insert(names->begin(), names->end());
}

void Tracker::TakeBaseline(bool is_base, bool watches) {
  for (auto& [path, known] : known_) known.clear_mode();
  Walk("", watches, [&](const std::string& path, const struct stat& status) {
    pb::TrackedFile& known = known_[path];
    pb::TrackedFile state = StateOf(status);
    state.set_of_base(is_base || known.of_base());
    if (known.changed_ns() == state.changed_ns()) state.set_digest(known.digest());
    known = std::move(state);
  });
  // What cannot be read at the start is not the job's work.
  troubles_.clear();
}

void Tracker::LearnHashes(const trees::Entries& entries, bool is_stored) {
  for (const auto& [path, entry] : entries) {
    const auto found = known_.find(path);
    if (found == known_.end()) continue;
    pb::TrackedFile& known = found->second;
    known.set_is_stored(is_stored);
    if (is_stored) known.set_list(entry.list());
    const bool is_intact = entry.kind() == pb::FileEntry::FILE && known.size() == entry.size() &&
                           known.modified_ns() == entry.modified_ns() &&
                           (entry.size() == 0 || !entry.blobs().empty());
    if (is_intact) known.set_digest(DigestOf(entry));
    if (is_intact && is_stored && !entry.blobs().empty()) known.set_last_blob(*entry.blobs().rbegin());
  }
}

void Tracker::SaveAgain(const std::string& path) {
  const auto known = known_.find(path);
  if (known == known_.end()) return;
  known->second.set_modified_ns(-1);
  Touch(path, Millis(0));
}

void Tracker::SaveAllAgain(const trees::Entries& stored, uint32_t position, bool in_gang) {
  const Millis when = net::MonotonicNow() - kQuietTime;
  for (auto& [path, known] : known_) {
    if (!known.is_stored() || !known.list().empty()) continue;
    const auto entry = stored.find(path);
    const bool is_outdated = entry != stored.end() && !S_ISDIR(known.mode()) &&
                             known.digest() != DigestOf(entry->second) &&
                             entry->second.modified_ns() < known.modified_ns();
    if (!in_gang || known.is_own() || known.mode() == 0 || is_outdated) {
      Touch(path, when).is_offered = true;
    } else if (entry == stored.end()) {
      // A copy that was merely restored must not override what a peer has written since.
      known.set_modified_ns(-1);
      Touch(path, when).was_written = true;
    }
  }
  for (const auto& [path, entry] : stored) {
    const bool is_own = !in_gang || entry.position() == position ||
                        std::ranges::count(entry.other_positions(), position) != 0;
    if (is_own && entry.kind() != pb::FileEntry::REMOVED && entry.list().empty() && !Stat(path))
      Touch(path, when).is_offered = true;
  }
}

void Tracker::SaveHeldAgain() {
  for (const auto& [path, known] : known_) {
    if (!known.held_at().empty() && known.list().empty())
      Touch(path, net::MonotonicNow() - kQuietTime).is_offered = true;
  }
}

pb::TrackedArea Tracker::Export(bool only_saved) const {
  pb::TrackedArea state;
  const auto add = [&](const std::string& path, const pb::TrackedFile& known) {
    (*state.add_files() = known).set_path(path);
  };
  for (const std::string& path : saved_) add(path, known_.at(path));
  if (only_saved) return state;
  for (const auto& [path, known] : known_) add(path, known);
  state.mutable_excluded()->Assign(excluded_.begin(), excluded_.end());
  state.mutable_polled()->Assign(polled_.begin(), polled_.end());
  return state;
}

void Tracker::Import(const pb::TrackedArea& state) {
  for (const pb::TrackedFile& file : state.files()) {
    (known_[file.path()] = file).clear_path();
    if (file.is_own() || file.mode() == 0) saved_.insert(file.path());
  }
  excluded_.insert(state.excluded().begin(), state.excluded().end());
  polled_.insert(state.polled().begin(), state.polled().end());
}

void Tracker::OnEvent(const DirWatcher::Event& event, Millis since) {
  const std::string& path = event.path;
  const auto has = [&](uint32_t mask) { return (event.mask & mask) != 0; };
  if (path.empty()) {
    // Nothing announces the directory that takes its place.
    Poll("");
    return Scan("", since);
  }
  if (has(IN_CREATE | IN_DELETE | IN_MOVE)) {
    const auto venv = venvs_.find(ParentOf(path));
    const bool is_first_other = venv != venvs_.end() && !venv->second.has_other_files && !IsInVenv(path);
    if (is_first_other || saves::IsVenvMarker(BaseName(path))) ReviewVenv(ParentOf(path), since);
  }
  if (IsExcluded(path, has(IN_ISDIR)) || IsInVenv(path)) return;
  const Millis when = TimeOfChange(path, since);
  Activity& activity = Touch(path, when);
  if (has(IN_MOVED_FROM)) moved_ = {event.cookie, activity};
  if (has(IN_CREATE | IN_MOVED_TO | IN_MODIFY)) activity.was_written = true;
  if (has(IN_CREATE | IN_DELETE | IN_MOVE | IN_MODIFY)) activity.is_mapped = false;
  if (has(IN_MOVED_TO)) {
    activity.seems_open = moved_.first == event.cookie && moved_.second.seems_open;
    if (moved_.first == event.cookie) activity.begun = moved_.second.begun;
    ++activity.renames;
    renamed_.insert(path);
  }
  // One that was renamed while it was open is finished under its new name.
  if (has(IN_CREATE | IN_DELETE | IN_MOVE) || (has(IN_MODIFY) && !activity.seems_open)) {
    activity.is_renamed = has(IN_MOVED_TO);
    activity.may_be_renamed = false;
  }
  if (!has(IN_ISDIR | IN_MOVED_TO | IN_ATTRIB)) activity.seems_open = has(IN_CREATE | IN_MODIFY);
  if (!activity.seems_open) activity.blocked_bursts = 0;
  if (!has(IN_ISDIR)) return;
  if (has(IN_CREATE | IN_MOVE)) activity.is_new_dir = has(IN_CREATE);
  if (has(IN_DELETE | IN_MOVE)) TouchKnownBelow(path, when);
  if (has(IN_CREATE | IN_MOVED_TO) || (has(IN_ATTRIB) && troubles_.contains(path))) Scan(path, since);
}

void Tracker::Scan(const std::string& dir, Millis since) {
  std::set<std::string> missing;
  for (const auto& [path, known] : saves::Below(known_, dir)) {
    if (known.mode() != 0) missing.insert(missing.end(), path);
  }
  Walk(dir, true, [&](const std::string& path, const struct stat& status) {
    missing.erase(path);
    const pb::TrackedFile* known = Known(path);
    const auto earlier = activity_.find(path);
    const int64_t changed_ns = NanosOf(status.st_ctim);
    if ((known != nullptr && LooksUnchanged(*known, status)) ||
        (earlier != activity_.end() && earlier->second.unsaved_since &&
         (S_ISDIR(status.st_mode) || earlier->second.scanned_ns == changed_ns ||
          ChangeTimeOf(changed_ns, Millis(0)) + kFreshEvent < earlier->second.last))) {
      return;
    }
    const bool is_new = earlier == activity_.end() && (known == nullptr || known->mode() == 0);
    Activity& activity = Touch(path, ChangeTimeOf(changed_ns, since));
    activity.scanned_ns = changed_ns;
    activity.was_written |=
        known == nullptr || known->modified_ns() != NanosOf(status.st_mtim) || known->digest() != 0;
    activity.may_be_renamed |= is_new && S_ISREG(status.st_mode) && status.st_size > 0;
    activity.is_new_dir |= is_new && S_ISDIR(status.st_mode);
  });
  for (const std::string& path : missing) {
    const auto earlier = activity_.find(path);
    if ((earlier == activity_.end() || !earlier->second.unsaved_since) && !Stat(path))
      Touch(path, TimeOfChange(path, since));
  }
}

void Tracker::ScanPolled(Millis since) {
  std::string last = "/";
  for (const std::string& dir : std::set(polled_)) {
    if (last.empty() || dir.starts_with(last + "/")) continue;
    Scan(last = dir, since);
  }
}

void Tracker::MakeReadable() {
  const auto open_up = [&](const std::string& path) {
    const auto status = Stat(path);
    if (!status || S_ISLNK(status->st_mode)) return;
    const mode_t needed = S_ISDIR(status->st_mode) ? S_IRUSR | S_IXUSR : S_IRUSR;
    if ((status->st_mode & needed) == needed || chmod(PathOf(path).c_str(), status->st_mode | needed) != 0)
      return;
    former_modes_[path] = status->st_mode;
    if (S_ISDIR(status->st_mode)) Scan(path, Millis(0));
  };
  open_up("");
  // What a scan adds sorts after its directory, and so has its turn.
  for (const auto& [path, activity] : activity_) open_up(path);
}

void Tracker::NoteMapped(const std::string& path) {
  const auto found = activity_.find(path);
  const pb::TrackedFile* known = Known(path);
  const bool is_pending = found != activity_.end() && found->second.unsaved_since;
  if (is_pending ? !found->second.is_background && !found->second.is_deferred
                 : known == nullptr || known->mode() == 0)
    return;
  Activity& activity = Touch(path, Millis(0));
  activity.is_mapped = activity.is_background = activity.was_written = true;
}

Activity& Tracker::Touch(const std::string& path, Millis when) {
  Activity& activity = activity_[path];
  when = std::max(when, activity.last);
  if (activity.ticks == 0 || (when - activity.last >= kQuietTime && !activity.seems_open)) {
    activity.is_background &= when - activity.last < 5 * kQuietTime;
    activity.first = activity.last_tick = when;
    if (!activity.is_new_dir) activity.begun = when;
    activity.ticks = 1;
  } else if (when - activity.last_tick >= kTickTime) {
    activity.last_tick = when;
    ++activity.ticks;
  }
  activity.last = when;
  activity.serial = ++serial_;
  if (!activity.unsaved_since) activity.unsaved_since = when;
  activity.is_deferred = activity.is_held_back = false;
  activity.hashed.reset();
  return activity;
}

void Tracker::MarkSaved(const std::string& path, pb::TrackedFile saved, uint64_t serial, bool may_differ) {
  pb::TrackedFile& known = known_[path];
  saved.set_of_base(known.of_base());
  saved.set_is_stored(saved.mode() != 0 || known.of_base());
  saved.set_is_own(S_ISDIR(saved.mode()) ? known.is_own() : saved.mode() != 0);
  known = std::move(saved);
  saved_.insert(path);
  for (std::string dir = ParentOf(path); known.is_own() && !dir.empty(); dir = ParentOf(dir)) {
    if (const auto above = known_.find(dir); above != known_.end()) above->second.set_is_own(true);
  }
  troubles_.erase(path);
  const auto found = activity_.find(path);
  if (found == activity_.end()) {
    // It was removed while the save was under way.
    if (known.mode() != 0 && !Stat(path)) Touch(path, net::MonotonicNow());
    return;
  }
  Activity& activity = found->second;
  activity.is_offered = activity.is_new_dir = false;
  if (activity.serial != serial) {
    activity.unsaved_since = activity.last;
  } else if (may_differ) {
    activity.was_written = true;
    activity.is_deferred = !activity.is_mapped;
  } else {
    MarkUnchanged(path);
  }
}

void Tracker::MarkUnchanged(const std::string& path) {
  const auto found = activity_.find(path);
  if (found == activity_.end()) return;
  renamed_.erase(path);
  const Activity& old = found->second;
  // Its pace is remembered for as long as the file may go on changing.
  if (!old.is_background && !old.seems_open && old.renames == 0) return (void)activity_.erase(found);
  found->second = {.first = old.first,
                   .last = old.last,
                   .begun = old.begun,
                   .ticks = old.ticks,
                   .last_tick = old.last_tick,
                   .serial = old.serial,
                   .seems_open = old.seems_open,
                   .blocked_bursts = old.blocked_bursts,
                   .renames = old.renames,
                   .is_background = old.is_background};
  if (!Stat(path)) activity_.erase(found);
}

std::optional<struct stat> Tracker::Stat(const std::string& path) const {
  struct stat status{};
  if (lstat(PathOf(path).c_str(), &status) != 0 || !CanBeSaved(status)) return std::nullopt;
  if (const auto former = former_modes_.find(path); former != former_modes_.end())
    status.st_mode = former->second;
  return status;
}

const pb::TrackedFile* Tracker::Known(const std::string& path) const {
  const auto found = known_.find(path);
  return found == known_.end() ? nullptr : &found->second;
}

bool Tracker::IsLog(const std::string& path) const { return logs_.contains(path) || saves::IsLogName(path); }

bool Tracker::IsCheckpoint(const std::string& path) const {
  return saves::IsCheckpointName(path) || (area_ == pb::Area::CHECKPOINT && !saves::IsAncillaryName(path));
}

// The kernel gives a read lease only on a file that nobody can write to.
bool Tracker::IsOpen(const std::string& path) const {
  const auto status = Stat(path);
  if (!status || !S_ISREG(status->st_mode)) return false;
  const auto file = Open(PathOf(path), O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  if (file.ok() && fcntl(file->get(), F_SETLEASE, F_RDLCK) == 0) return false;
  if (file.ok() && errno == EAGAIN) return true;
  const auto found = activity_.find(path);
  return found != activity_.end() && found->second.seems_open && status->st_nlink == 1;
}

void Tracker::SetTrouble(const std::string& path, const std::string& text) {
  constexpr size_t kMostTroubles = 1000;
  if (troubles_.size() < kMostTroubles) troubles_[path] = text;
}

bool Tracker::IsExcluded(const std::string& path, bool is_directory) const {
  return excluded_.contains(path) || (is_directory && BaseName(path) == "__pycache__") ||
         scratch_.Ignores("/" + path, is_directory);
}

bool Tracker::IsInVenv(const std::string& path) const {
  if (const auto venv = venvs_.find(path); venv != venvs_.end() && !venv->second.has_other_files)
    return Exists(PathOf(path + "/pyvenv.cfg")) || Exists(PathOf(path + "/conda-meta"));
  for (std::string at = path; !at.empty() && !venvs_.empty(); at = ParentOf(at)) {
    const auto venv = venvs_.find(ParentOf(at));
    if (venv != venvs_.end() && saves::IsPartOfVenv(venv->first, venv->second.is_conda, BaseName(at)))
      return true;
  }
  return false;
}

void Tracker::ReviewVenv(const std::string& dir, Millis since) {
  if (dir.empty()) return;
  venvs_.erase(dir);
  Scan(dir, since);
  if (!IsInVenv(dir) && Stat(dir)) Touch(dir, net::MonotonicNow());
}

// A virtual environment works only where it was made, so its changes are forgotten.
void Tracker::NoteVenv(const std::string& dir, const std::vector<std::string>& names) {
  venvs_.erase(dir);
  if (dir.empty() || std::ranges::none_of(names, saves::IsVenvMarker)) return;
  Venv& venv = venvs_[dir] = {.is_conda = std::ranges::count(names, "conda-meta") != 0};
  for (const std::string& name : names) {
    if (!saves::IsPartOfVenv(dir, venv.is_conda, name)) {
      venv.has_other_files = true;
      continue;
    }
    const auto inside = saves::Below(activity_, ChildOf(dir, name));
    activity_.erase(inside.begin(), inside.end());
    activity_.erase(ChildOf(dir, name));
  }
  if (!venv.has_other_files) activity_.erase(dir);
}

void Tracker::Walk(const std::string& dir, bool watches, const Visit& visit) {
  if (watches && !watcher_.Add(area_, dir, PathOf(dir))) polled_.insert(dir);
  troubles_.erase(dir);
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(
      fdopendir(open(PathOf(dir).c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)), closedir);
  if (listing == nullptr) {
    if (Stat(dir) && S_ISDIR(Stat(dir)->st_mode)) SetTrouble(dir, Quoted(dir) + " cannot be read");
    return;
  }
  std::vector<std::string> names;
  while (const dirent* entry = readdir(listing.get())) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  NoteVenv(dir, names);
  for (const std::string& name : names) {
    const std::string path = ChildOf(dir, name);
    if (venvs_.contains(dir) && IsInVenv(path)) continue;
    struct stat status{};
    const bool is_there = fstatat(dirfd(listing.get()), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0;
    if (!is_there && errno == EACCES) SetTrouble(dir, Quoted(dir) + " cannot be read");
    if (!is_there || !CanBeSaved(status) || IsExcluded(path, S_ISDIR(status.st_mode))) continue;
    if (const Status fits = trees::CheckPath(path); !fits.ok()) {
      SetTrouble(dir, fits.error().message);
      continue;
    }
    if (const auto former = former_modes_.find(path); former != former_modes_.end())
      status.st_mode = former->second;
    if (!venvs_.contains(path) || !IsInVenv(path)) visit(path, status);
    if (S_ISDIR(status.st_mode)) Walk(path, watches, visit);
  }
}

void Tracker::TouchKnownBelow(const std::string& dir, Millis when) {
  for (auto& [path, activity] : saves::Below(activity_, dir)) Touch(path, when).was_written = true;
  for (const auto& [path, known] : saves::Below(known_, dir)) {
    if (known.mode() != 0) Touch(path, when).was_written = true;
  }
  const auto inside =
      std::ranges::subrange(troubles_.lower_bound(dir + "/"), troubles_.lower_bound(dir + "0"));
  troubles_.erase(inside.begin(), inside.end());
  troubles_.erase(dir);
}

// Events carry no time, and wait in their queue for as long as an upload takes.
Millis Tracker::TimeOfChange(const std::string& path, Millis since) const {
  const Millis now = net::MonotonicNow();
  if (now - since < kFreshEvent) return now;
  for (std::string at = path;; at = ParentOf(at)) {
    if (const auto status = Stat(at)) return ChangeTimeOf(NanosOf(status->st_ctim), since);
    if (at.empty()) return now;
  }
}

}  // namespace muster::saving

#include "nodeagent/saving/save_uploader.h"

#include <unistd.h>

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/process.h"
#include "filetree/saves/job_dirs.h"
#include "filetree/saves/stored_changes.h"

namespace muster::saving {
namespace {

constexpr size_t kEntriesPerList = 100'000;

// The changes that do not fit: those in the most crowded directories, and there the small ones first.
std::vector<std::string> ChooseOverflow(const Tracker& tracker, const Changes& changes, size_t room) {
  constexpr size_t kCrowd = 1000;
  constexpr uint64_t kLargeFile = uint64_t{1} << 20;
  if (changes.size() + tracker.known().size() <= room) return {};
  std::vector<const pb::FileEntry*> added;
  std::map<std::string, size_t> crowds;
  size_t taken = 0;
  for (const auto& [path, known] : tracker.known())
    taken += known.is_stored() && known.list().empty() && !changes.contains(path) ? 1 : 0;
  for (const auto& [path, change] : changes) {
    if (change.state.mode() == 0) continue;
    added.push_back(&change.entry);
    ++crowds[saves::ParentOf(path)];
  }
  size_t fitting = room - std::min(room, taken);
  if (added.size() <= fitting) return {};
  const auto crowd_of = [&](const pb::FileEntry* entry) {
    return entry->size() >= kLargeFile || entry->kind() == pb::FileEntry::DIRECTORY
               ? 0
               : crowds.at(saves::ParentOf(entry->path()));
  };
  std::vector<std::tuple<size_t, uint64_t, const pb::FileEntry*>> ranked;
  ranked.reserve(added.size());
  for (const pb::FileEntry* entry : added) ranked.emplace_back(crowd_of(entry), ~entry->size(), entry);
  std::ranges::sort(ranked);
  // A crowded directory stays in one piece.
  const size_t crowd = std::get<0>(ranked[fitting]);
  while (fitting > 0 && crowd > kCrowd && std::get<0>(ranked[fitting - 1]) == crowd) --fitting;
  std::vector<std::string> paths;
  for (const auto& [rank, size, entry] : ranked | std::views::drop(fitting)) paths.push_back(entry->path());
  std::ranges::sort(paths);
  return paths;
}

// Removes all below `dir` but the paths in `needed`, and returns whether anything is left.
bool RemoveAllBut(const std::string& dir, const std::set<std::string>& needed) {
  if (needed.contains(dir) && !IsDirectory(dir)) return true;
  if (saves::Below(needed, dir).empty()) {
    (void)RemoveTree(dir);
    return false;
  }
  const auto names = ListDir(dir);
  for (const std::string& name : names.ok() ? *names : std::vector<std::string>())
    RemoveAllBut(dir + "/" + name, needed);
  return true;
}

}  // namespace

Result<pb::FileSet> SaveUploader::Send(Capture& capture, size_t room, const trees::Meter& meter) {
  shortage_.clear();
  pb::FileSet files;
  for (Tracker& tracker : capture.trackers()) {
    MUSTER_ASSIGN(const std::string tree, SendArea(capture, tracker, room, meter));
    saves::SetTree(files, tracker.area(), tree);
  }
  return files;
}

Result<std::string> SaveUploader::SendArea(Capture& capture, Tracker& tracker, size_t room,
                                           const trees::Meter& meter) {
  Changes& changes = capture.changes(tracker.area());
  trees::Entries entries;
  const std::vector<std::string> overflow = ChooseOverflow(tracker, changes, room);
  if (!overflow.empty()) {
    shortage_ =
        Format("a job stores at most {} files of a directory, and {} more are in {}", trees::kMaxEntries,
               overflow.size(), Quoted(saves::ParentOf(overflow[overflow.size() / 2]) + "/"));
    MUSTER_TRY(ListOverflow(capture, tracker, overflow, entries));
  }
  const auto read = [&](const pb::FileEntry& file, int index) {
    return capture.Read(tracker.area(), file, index);
  };
  // The largest files stay, and then ever smaller ones, until the rest fits.
  for (uint64_t limit = UINT64_MAX;;) {
    uint64_t largest = 0;
    for (auto& [path, change] : changes) {
      if (change.entry.kind() == pb::FileEntry::UNKNOWN || std::ranges::binary_search(overflow, path))
        continue;
      const bool is_unhashed = change.entry.size() > 0 && change.entry.blobs().empty();
      if (is_unhashed) shortage_ = Quoted(path) + " is over 1 TiB";
      if (change.entry.size() > limit || is_unhashed) MUSTER_TRY(Keep(capture, tracker, change));
      if (!change.entry.has_kept()) largest = std::max(largest, change.entry.size());
      entries[path] = change.entry;
    }
    if (entries.empty()) return std::string();
    auto tree = client::Upload(client_, read, entries, meter,
                               {.divert = std::bind_front(&AgentBlobs::Replicate, &agent_)});
    if (tree.ok() || tree.error().code != ErrorCode::kTooLarge || largest == 0) return tree;
    if (limit == UINT64_MAX) shortage_ = tree.error().Line();
    limit = largest / 2;
  }
}

Status SaveUploader::ListOverflow(Capture& capture, Tracker& tracker, const std::vector<std::string>& paths,
                                  trees::Entries& entries) {
  for (size_t start = 0; start < paths.size(); start += kEntriesPerList) {
    trees::Entries listed;
    for (const std::string& path : paths | std::views::drop(start) | std::views::take(kEntriesPerList)) {
      if (!capture.is_final() || start >= saves::kMaxListedEntries) {
        if (capture.is_final())
          tracker.SetTrouble("", Format("it has over {} files", saves::kMaxListedEntries));
        capture.Defer(tracker, path);
        continue;
      }
      Change& change = capture.changes(tracker.area()).at(path);
      if (change.entry.size() > 0) MUSTER_TRY(Keep(capture, tracker, change));
      listed[path] = change.entry;
    }
    if (listed.empty()) continue;
    const auto unread = [](const pb::FileEntry&, int) { return Result<std::string>(Error{}); };
    pb::FileEntry list;
    MUSTER_ASSIGN(*list.mutable_list(), client::Upload(client_, unread, listed, [](uint64_t, uint64_t) {}));
    list.set_path(".muster-list-" + list.list().substr(0, 16));
    list.set_kind(pb::FileEntry::FILE);
    entries[list.path()] = list;
  }
  return {};
}

// A job that goes on may overwrite the file, and a container's files go with the container: those are copied.
Status SaveUploader::Keep(Capture& capture, const Tracker& tracker, Change& change) {
  pb::FileEntry& entry = change.entry;
  if (entry.has_kept()) return {};
  std::string path = tracker.PathOf(entry.path());
  if (!capture.is_final() || !IsInUserDir(tracker)) {
    pb::FileEntry copy = entry;
    copy.set_path(entry.blobs().empty() ? Hex(RandomBytes(16))
                                        : trees::NameOf(Join(entry.blobs(), "")).substr(0, 32));
    copy.set_mode(0600);
    path = HeldDir(origin_.user_dir) + "/" + copy.path();
    const auto read = [&](const pb::FileEntry&, int index) -> Result<std::string> {
      auto content = capture.Read(tracker.area(), entry, index);
      if (content.ok() && (entry.blobs().empty() || trees::NameOf(*content) == entry.blobs(index)))
        return content;
      return Error{ErrorCode::kConflict, Quoted(entry.path()) + " changed while it was being copied"};
    };
    if (!Exists(path))
      MUSTER_TRY(trees::Write({{copy.path(), copy}}, DirName(path), trees::Purpose::kWorkingCopy, read,
                              [](uint64_t, uint64_t) {}));
  }
  change.state.set_held_at(path.substr(origin_.user_dir.size() + 1));
  entry.mutable_kept()->set_node(origin_.node);
  entry.mutable_kept()->set_replica(origin_.replica);
  entry.mutable_kept()->set_path(change.state.held_at());
  return {};
}

void SaveUploader::DropOldCopies(std::span<const Tracker> trackers) {
  constexpr size_t kGenerations = 3;
  const std::string dir = HeldDir(origin_.user_dir);
  const auto names = ListDir(dir);
  if (!names.ok() || names->empty()) return;
  std::set<std::string> needed;
  for (const Tracker& tracker : trackers) {
    for (const auto& [path, known] : tracker.known()) {
      if (!known.held_at().empty()) needed.insert(BaseName(known.held_at()));
    }
  }
  if (needed_copies_.empty() || needed_copies_.back() != needed) needed_copies_.push_back(std::move(needed));
  if (needed_copies_.size() <= kGenerations) return;
  const std::set<std::string> oldest = std::move(needed_copies_.front());
  needed_copies_.pop_front();
  for (const std::string& name : oldest) {
    if (std::ranges::none_of(needed_copies_, [&](const auto& each) { return each.contains(name); }))
      unlink((dir + "/" + name).c_str());
  }
}

bool SaveUploader::KeepUnsaved(Capture& unsent) {
  std::set<std::string> needed;
  bool has_trouble = false;
  for (const Tracker& tracker : unsent.trackers()) {
    has_trouble |= !tracker.Trouble().empty();
    for (const auto& [path, known] : tracker.known()) {
      if (!known.held_at().empty()) needed.insert(origin_.user_dir + "/" + known.held_at());
    }
    trees::Entries entries;
    for (const auto& [path, change] : unsent.changes(tracker.area())) {
      if (change.state.mode() == 0 || S_ISDIR(change.state.mode())) continue;
      needed.insert((IsInUserDir(tracker) ? tracker.root() : WorkspaceDir(origin_.user_dir)) + "/" + path);
      entries[path] = change.entry;
    }
    const auto read = [&](const pb::FileEntry& file, int index) {
      return unsent.Read(tracker.area(), file, index);
    };
    if (!IsInUserDir(tracker) && !entries.empty())
      (void)trees::Write(entries, WorkspaceDir(origin_.user_dir), trees::Purpose::kWorkingCopy, read,
                         [](uint64_t, uint64_t) {});
  }
  const auto copies = ListDir(HeldDir(origin_.user_dir));
  if (needed.empty() && !has_trouble && (!copies.ok() || copies->empty())) return false;
  // What could not be read is not known, so all around it stays.
  for (const Tracker& tracker : unsent.trackers()) {
    if (IsInUserDir(tracker) && tracker.Trouble().empty()) RemoveAllBut(tracker.root(), needed);
  }
  return true;
}

}  // namespace muster::saving

#include "filetree/saves/stored_changes.h"

#include <algorithm>
#include <climits>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"

namespace muster::saves {
namespace {

// A file that several replicas or attempts listed is there once. Where they differ, both stay, unless the
// tree has a newer one.
void AddListed(pb::FileEntry entry, const pb::FileEntry& list, trees::Entries& entries) {
  entry.set_list(list.path());
  const auto found = entries.find(entry.path());
  if (found != entries.end()) {
    const pb::FileEntry& other = found->second;
    const bool are_rivals = !other.list().empty() && other.writer() == list.writer();
    if (entry.kind() == pb::FileEntry::DIRECTORY || other.kind() == pb::FileEntry::DIRECTORY ||
        (!are_rivals && other.modified_ns() >= entry.modified_ns())) {
      return;
    }
    if (are_rivals) {
      entry.set_path(FreeName(entry.path(), list.replica(),
                              [&](const std::string& name) { return entries.contains(name); }));
    }
  }
  entry.set_writer(list.writer());
  trees::Apply(entry, entries);
}

}  // namespace

trees::Entries AsSeenBy(uint32_t position, const trees::Entries& stored) {
  trees::Entries entries = stored;
  for (const auto& [path, entry] : stored) {
    if (!entry.own_path().empty()) entries.erase(path);
  }
  for (const auto& [path, entry] : stored) {
    if (entry.own_path().empty() ||
        (entry.position() != position && std::ranges::count(entry.other_positions(), position) == 0)) {
      continue;
    }
    pb::FileEntry own = entry;
    own.set_path(entry.own_path());
    trees::Apply(own, entries);
  }
  return entries;
}

Status ExpandLists(const ReadTree& read, trees::Entries& entries) {
  std::vector<pb::FileEntry> lists;
  for (const auto& [path, entry] : entries) {
    if (!entry.list().empty()) lists.push_back(entry);
  }
  std::ranges::stable_sort(lists, {}, &pb::FileEntry::position);
  for (const pb::FileEntry& list : lists) entries.erase(list.path());
  size_t count = 0;
  for (const pb::FileEntry& list : lists) {
    MUSTER_ASSIGN(trees::Entries listed, read(list.list()));
    count += listed.size();
    if (count > kMaxListedEntries) {
      return Error{ErrorCode::kTooLarge, Format("over {} of its files stayed on nodes", kMaxListedEntries),
                   "`muster show` says where they lie"};
    }
    for (auto& [path, entry] : listed) AddListed(std::move(entry), list, entries);
  }
  return {};
}

std::string FreeName(const std::string& path, const std::string& suffix,
                     const std::function<bool(const std::string&)>& is_taken) {
  const std::string name = BaseName(path);
  for (int number = 1;; ++number) {
    const std::string ending = number == 1 ? "." + suffix : Format(".{}.{}", suffix, number);
    size_t length = std::min(name.size(), NAME_MAX - ending.size());
    // Not within a UTF-8 character.
    while (length > 0 && length < name.size() && (name[length] & 0xc0) == 0x80) --length;
    std::string candidate = ChildOf(ParentOf(path), name.substr(0, length) + ending);
    if (!is_taken(candidate)) return candidate;
  }
}

bool AreAlike(const pb::FileEntry& a, const pb::FileEntry& b) {
  const bool is_hashed = a.size() == 0 || !a.blobs().empty();
  return a.kind() == b.kind() && a.target() == b.target() && a.size() == b.size() && a.list() == b.list() &&
         std::ranges::equal(a.blobs(), b.blobs()) && (is_hashed || a.modified_ns() == b.modified_ns());
}

}  // namespace muster::saves

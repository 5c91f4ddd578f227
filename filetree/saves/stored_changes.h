// Reads the trees that the scheduler has merged from the changes of a gang's replicas.
//
// A "list" is an entry that stands for a further tree, whose entries were too many for the main tree.
#pragma once

#include <ranges>

#include "filetree/trees/tree.h"

namespace muster::saves {

// The most entries that the lists of one area may hold, in addition to those in the main tree.
inline constexpr size_t kMaxListedEntries = 1'000'000;

// Returns the entries of the tree with the given name.
using ReadTree = std::function<Result<trees::Entries>(const std::string&)>;

// The tree as the replica at `position` gets it back. Where replicas wrote different files under one name,
// this replica gets its own version or, if it wrote none, the version that kept the name.
trees::Entries AsSeenBy(uint32_t position, const trees::Entries& stored);

// Replaces each list in `entries` with the entries that it stands for, and sets their `list` field to the
// list's path. Fails with kTooLarge beyond kMaxListedEntries.
Status ExpandLists(const ReadTree& read, trees::Entries& entries);

// Returns `path` with ".SUFFIX" added, shortened to NAME_MAX, and numbered until `is_taken` returns false.
std::string FreeName(const std::string& path, const std::string& suffix,
                     const std::function<bool(const std::string&)>& is_taken);

// Whether two entries have the same kind and content. Files without blobs are compared by size and time.
bool AreAlike(const pb::FileEntry& a, const pb::FileEntry& b);

// The entries of a map or set, keyed by path, that lie below `dir`. Every path lies below "".
template <typename Map>
auto Below(Map& by_path, const std::string& dir) {
  if (dir.empty()) return std::ranges::subrange(by_path.begin(), by_path.end());
  // '0' follows '/'.
  return std::ranges::subrange(by_path.lower_bound(dir + "/"), by_path.lower_bound(dir + "0"));
}

// The directory of a relative path, or "" if the path has no slash.
inline std::string ParentOf(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "" : path.substr(0, slash);
}

inline std::string ChildOf(const std::string& dir, std::string_view name) {
  return dir.empty() ? std::string(name) : dir + "/" + std::string(name);
}

}  // namespace muster::saves

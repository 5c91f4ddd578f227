// Reading the trees that the scheduler has merged from a gang's changes.
#pragma once

#include <ranges>

#include "filetree/trees/tree.h"

namespace muster::saves {

// How many files one directory of a job may have in lists, beyond those in its tree.
inline constexpr size_t kMaxListedEntries = 1'000'000;

using ReadTree = std::function<Result<trees::Entries>(const std::string&)>;

// The tree as one replica gets it back: where replicas wrote different files of one name, it has its own
// under that name, or else the one that kept the name.
trees::Entries AsSeenBy(uint32_t position, const trees::Entries& stored);

// Puts the entries of each list in its place. Their `list` is then the path that the list had.
Status ExpandLists(const ReadTree& read, trees::Entries& entries);

// `path` with ".SUFFIX" added, shortened if need be, and numbered until `is_taken` says no.
std::string FreeName(const std::string& path, const std::string& suffix,
                     const std::function<bool(const std::string&)>& is_taken);

// The same kind and content.
bool AreAlike(const pb::FileEntry& a, const pb::FileEntry& b);

// The entries of a map by path that lie below `dir`. All lie below "".
template <typename Map>
auto Below(Map& by_path, const std::string& dir) {
  if (dir.empty()) return std::ranges::subrange(by_path.begin(), by_path.end());
  // '0' follows '/'.
  return std::ranges::subrange(by_path.lower_bound(dir + "/"), by_path.lower_bound(dir + "0"));
}

// "" for a path with one part.
inline std::string ParentOf(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "" : path.substr(0, slash);
}

inline std::string ChildOf(const std::string& dir, std::string_view name) {
  return dir.empty() ? std::string(name) : dir + "/" + std::string(name);
}

}  // namespace muster::saves

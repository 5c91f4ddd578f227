#include "nodeagent/stage/cached_set.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "filetree/trees/data_set.h"
#include "nodeagent/contract/cache_entry.h"

namespace muster::stage {
namespace {

bool HasContent(const std::string& dir, const pb::FileEntry& file) {
  for (int index = 0; index * trees::kBlobBytes < file.size(); ++index) {
    const auto content = index < file.blobs_size() ? trees::ReadDataBlob(dir, file, index) : Error{};
    if (!content.ok() || trees::NameOf(*content) != file.blobs(index)) return false;
  }
  return true;
}

// For an entry that may have changed. `status` is that of what is in its place.
bool IsIntact(const std::string& dir, const pb::FileEntry& entry, const struct stat& status) {
  if (entry.kind() == pb::FileEntry::DIRECTORY) return S_ISDIR(status.st_mode);
  return entry.kind() == pb::FileEntry::FILE && S_ISREG(status.st_mode) &&
         std::cmp_equal(status.st_size, entry.size()) && HasContent(dir, entry);
}

}  // namespace

std::vector<std::string> CachedSet::Trees() const {
  const auto text = ReadFile(entry_ + supervisor::kBuiltMark, size_t{1} << 20);
  std::vector<std::string> trees;
  for (const std::string_view line : Split(text.ok() ? std::string_view(*text) : "", '\n')) {
    if (trees::IsBlobName(line)) trees.emplace_back(line);
  }
  return trees;
}

Result<trees::Entries> CachedSet::Entries() const {
  trees::Entries all;
  for (const std::string& tree : Trees()) {
    MUSTER_ASSIGN(trees::Entries entries,
                  Recall(tree, [](const std::string&) { return Invalid("its list of files is damaged"); }));
    all.merge(entries);
  }
  return all;
}

Status CachedSet::Remember(const std::string& tree, const trees::Entries& entries) const {
  const std::string bytes = trees::Serialize(entries);
  MUSTER_TRY(MakeDirs(entry_ + "/lists"));
  return WriteFile(entry_ + "/lists/" + tree, trees::NameOf(bytes) + bytes);
}

Result<trees::Entries> CachedSet::Recall(const std::string& tree, const ReadTree& read) const {
  const auto text = ReadFile(entry_ + "/lists/" + tree, 2 * trees::kMaxListBytes);
  const std::string_view bytes =
      text.ok() && text->size() > tree.size() ? std::string_view(*text).substr(tree.size()) : "";
  if (auto known =
          text.ok() && text->starts_with(trees::NameOf(bytes)) ? trees::ParseUnchecked(bytes) : std::nullopt)
    return std::move(*known);
  MUSTER_ASSIGN(trees::Entries entries, read(tree));
  MUSTER_TRY(Remember(tree, entries));
  return entries;
}

Status CachedSet::Complete(const std::vector<std::string>& trees, const ReadTree& read,
                           const Fetch& fetch) const {
  const std::string mark = entry_ + supervisor::kBuiltMark;
  const std::string dir = files();
  struct stat status{};
  const int64_t whole_ns = stat(mark.c_str(), &status) == 0 ? NanosOf(status.st_mtim) : 0;
  bool has_changed = lstat(dir.c_str(), &status) != 0 || NanosOf(status.st_ctim) >= whole_ns;
  MUSTER_TRY(MakeDirs(dir, 0755));
  // Millions of paths would not fit in the stager's memory.
  std::vector<size_t> hashes;
  for (const std::string& tree : trees) {
    MUSTER_ASSIGN(const trees::Entries whole, Recall(tree, read));
    trees::Entries lacking;
    std::string last_parent;
    for (const auto& [path, entry] : whole) {
      const std::string own = Resolve(dir, path);
      hashes.push_back(std::hash<std::string>()(own));
      // A tree need not list the directories above its files.
      const std::string parent = DirName(own);
      for (std::string above = parent; parent != last_parent && above != dir; above = DirName(above))
        hashes.push_back(std::hash<std::string>()(above));
      last_parent = parent;
      const bool exists = lstat(own.c_str(), &status) == 0;
      if (exists && NanosOf(status.st_ctim) < whole_ns) continue;
      has_changed = true;
      if (exists && IsIntact(dir, entry, status)) continue;
      if (exists) MUSTER_TRY(RemoveTree(own));
      lacking.emplace_hint(lacking.end(), path, entry);
    }
    if (!lacking.empty()) MUSTER_TRY(fetch(lacking, whole));
  }
  if (!has_changed) return {};
  std::ranges::sort(hashes);
  MUSTER_TRY(RemoveAllBut(hashes));
  // Or a power cut could leave the mark without the files.
  MUSTER_TRY(SyncFileSystem(entry_));
  return ReplaceFile(mark, Join(trees, "\n"));
}

Status CachedSet::RemoveAllBut(const std::vector<size_t>& hashes_of_paths) const {
  std::error_code failure;
  for (std::filesystem::recursive_directory_iterator at(files(), failure); !failure && at != end(at);
       at.increment(failure)) {
    if (std::ranges::binary_search(hashes_of_paths, std::hash<std::string>()(at->path().string()))) continue;
    at.disable_recursion_pending();
    MUSTER_TRY(RemoveTree(at->path().string()));
  }
  return failure ? Error{ErrorCode::kFailed, "cannot list " + files() + ": " + failure.message()} : Status();
}

}  // namespace muster::stage

#include "scheduler/blobs/merge.h"

#include <algorithm>
#include <set>

#include "filetree/saves/stored_changes.h"

namespace muster::blobs {
namespace {

using Kind = pb::FileEntry;

// One content that a path has, and the replicas that wrote it.
struct Version {
  pb::FileEntry entry;
  std::set<uint32_t> positions;
};

// A tree by the paths that the replicas themselves use.
class Versions {
 public:
  Versions(trees::Entries tree, const pb::Attempt& attempt, saves::Area area)
      : attempt_(attempt),
        writer_(std::stoull(trees::NameOf(attempt.uid()).substr(0, 15), nullptr, 16)),
        area_(area) {
    for (auto& [path, entry] : tree) {
      if (entry.kind() == Kind::REMOVED) {
        removals_[path] = std::move(entry);
        continue;
      }
      std::set<uint32_t> positions(entry.other_positions().begin(), entry.other_positions().end());
      positions.insert(entry.position());
      std::vector<Version>& versions = by_path_[entry.own_path().empty() ? path : entry.own_path()];
      // The one that has the name stays in front.
      const auto place = entry.own_path().empty() ? versions.begin() : versions.end();
      versions.insert(place, {std::move(entry), std::move(positions)});
    }
  }

  void Remove(const pb::FileEntry& removal, uint32_t position) {
    RemoveBelow(removal, position);
    if (removal.of_base()) removals_[removal.path()] = removal;
    const auto found = by_path_.find(removal.path());
    if (found == by_path_.end()) return;
    // It comes back if another replica's files are in it.
    std::erase_if(found->second, [](const Version& each) { return each.entry.kind() == Kind::DIRECTORY; });
    Withdraw(found->second, position);
    if (found->second.empty()) by_path_.erase(found);
  }

  void Add(pb::FileEntry change, uint32_t position) {
    const bool is_directory = change.kind() == Kind::DIRECTORY;
    if (!is_directory) RemoveBelow(change, position);
    std::vector<Version>& versions = by_path_[change.path()];
    Withdraw(versions, position);
    change.set_writer(writer_);
    const auto alike = std::ranges::find_if(
        versions, [&](const Version& each) { return saves::AreAlike(each.entry, change); });
    if (alike == versions.end()) return versions.push_back({std::move(change), {position}});
    alike->positions.insert(position);
    alike->entry.set_writer(writer_);
    // The first replica's mode and time count, but a copy in the store is better than one on a node.
    const bool is_better = change.has_kept() == alike->entry.has_kept()
                               ? position == *alike->positions.begin()
                               : !change.has_kept();
    if (is_better) alike->entry = std::move(change);
  }

  // For a change that brings no new content: see FileEntry.same_content.
  void Restate(pb::FileEntry change, uint32_t position) {
    const bool was_rewritten = change.written_ns() != 0;
    const bool is_of_base = change.of_base();
    change.clear_same_content();
    change.clear_written_ns();
    change.clear_of_base();
    const auto found = by_path_.find(change.path());
    if (found == by_path_.end()) {
      if (was_rewritten && (!is_of_base || WasRemoved(change.path())))
        return Add(std::move(change), position);
      if (!is_of_base || WasRemoved(change.path())) return;
      // Without a writer, it gives way to the first replica that writes the file.
      std::vector<Version>& versions = by_path_[change.path()];
      return versions.push_back({std::move(change), {position}});
    }
    for (Version& version : found->second) {
      pb::FileEntry& entry = version.entry;
      if (!saves::AreAlike(entry, change)) continue;
      entry.set_mode(change.mode());
      entry.set_modified_ns(change.modified_ns());
      if (!change.has_kept()) entry.clear_kept();
      if (entry.has_kept()) *entry.mutable_kept() = change.kept();
    }
  }

  trees::Entries ToTree() {
    AddParents();
    trees::Entries tree;
    for (auto& [path, versions] : by_path_) {
      std::ranges::stable_sort(versions, {}, [&](const Version& each) {
        return std::tuple(each.entry.kind() != Kind::DIRECTORY,
                          area_ == pb::Area::CHECKPOINT ? -each.entry.modified_ns() : 0,
                          *each.positions.begin());
      });
      for (Version& version : versions) {
        Sign(version, path);
        const bool gives_way = &version != versions.data();
        const auto is_taken = [&](const std::string& name) {
          return by_path_.contains(name) || removals_.contains(name) || tree.contains(name);
        };
        const std::string name = gives_way ? saves::FreeName(path, version.entry.replica(), is_taken) : path;
        version.entry.set_path(name);
        version.entry.set_own_path(gives_way ? path : "");
        tree[name] = std::move(version.entry);
      }
    }
    for (auto& [path, removal] : removals_) {
      if (!tree.contains(path) && !IsBelowFile(path, tree)) tree[path] = std::move(removal);
    }
    return tree;
  }

 private:
  // Whether a replica has removed a path of the snapshot, or put a file in the place of a directory above it.
  [[nodiscard]] bool WasRemoved(const std::string& path) const {
    for (std::string dir = saves::ParentOf(path); !dir.empty(); dir = saves::ParentOf(dir)) {
      const auto above = by_path_.find(dir);
      if (above != by_path_.end() && above->second.front().entry.kind() != Kind::DIRECTORY) return true;
    }
    return removals_.contains(path);
  }

  // Takes out the version that this replica has on its disk.
  void Withdraw(std::vector<Version>& versions, uint32_t position) const {
    if (versions.size() == 1 && versions[0].entry.writer() != writer_) return versions.clear();
    for (Version& version : versions) version.positions.erase(position);
    std::erase_if(versions, [](const Version& each) { return each.positions.empty(); });
  }

  void RemoveBelow(const pb::FileEntry& change, uint32_t position) {
    const auto below = saves::Below(by_path_, change.path());
    for (auto entry = below.begin(); entry != below.end();) {
      Withdraw(entry->second, position);
      std::erase_if(entry->second, [&](const Version& each) {
        return change.with_contents() || each.entry.writer() != writer_;
      });
      entry = entry->second.empty() ? by_path_.erase(entry) : std::next(entry);
    }
  }

  void AddParents() {
    for (const auto& [path, versions] : by_path_) {
      for (std::string dir = saves::ParentOf(path); !dir.empty(); dir = saves::ParentOf(dir)) {
        std::vector<Version>& above = by_path_[dir];
        if (std::ranges::any_of(above,
                                [](const Version& each) { return each.entry.kind() == Kind::DIRECTORY; }))
          break;
        above.push_back({{}, versions[0].positions});
        above.back().entry.set_kind(Kind::DIRECTORY);
      }
    }
  }

  void Sign(Version& version, const std::string& path) const {
    pb::FileEntry& entry = version.entry;
    const uint32_t first = *version.positions.begin();
    entry.set_position(first);
    entry.mutable_other_positions()->Assign(std::next(version.positions.begin()), version.positions.end());
    if (entry.kind() == Kind::DIRECTORY) return entry.clear_other_positions();
    if (std::cmp_less(first, attempt_.replicas_size()) &&
        (entry.writer() == writer_ || entry.replica().empty()))
      entry.set_replica(attempt_.replicas(static_cast<int>(first)).name());
    // The trees of 0.1.0 have a replica's name only in the path.
    if (entry.replica().empty() && entry.path().size() > path.size())
      entry.set_replica(entry.path().substr(path.size() + 1));
  }

  static bool IsBelowFile(const std::string& path, const trees::Entries& tree) {
    for (std::string dir = saves::ParentOf(path); !dir.empty(); dir = saves::ParentOf(dir)) {
      const auto found = tree.find(dir);
      if (found != tree.end() && found->second.kind() != Kind::DIRECTORY &&
          found->second.kind() != Kind::REMOVED)
        return true;
    }
    return false;
  }

  const pb::Attempt& attempt_;
  const uint64_t writer_;
  const saves::Area area_;
  // No list is empty.
  std::map<std::string, std::vector<Version>> by_path_;
  trees::Entries removals_;
};

// Selects each entry that a change can alter, or that can alter what becomes of a change.
class Surroundings {
 public:
  explicit Surroundings(const SplitTree& tree) : tree_(tree) {}

  void Add(const pb::FileEntry& change) {
    if (change.kind() != Kind::DIRECTORY) AddAllFrom(change.path() + "/");
    AddVersionsOf(change.path());
  }
  [[nodiscard]] const trees::Entries& entries() const { return entries_; }

 private:
  // Those that gave way have the path with an ending, for which FreeName may have cut a long name short.
  void AddVersionsOf(const std::string& path) {
    constexpr size_t kNeverCut = 120;
    if (path.empty() || !seen_.insert(path).second) return;
    if (const pb::FileEntry* entry = tree_.Find(path)) Take(*entry);
    const size_t name_start = path.rfind('/') + 1;
    AddAllFrom(path.size() - name_start > kNeverCut ? path.substr(0, name_start + kNeverCut) : path + ".");
    AddVersionsOf(saves::ParentOf(path));
  }

  void AddAllFrom(const std::string& prefix) {
    if (!prefixes_.insert(prefix).second) return;
    trees::Entries found;
    tree_.Select(prefix, found);
    for (const auto& [path, entry] : found) Take(entry);
  }

  void Take(const pb::FileEntry& entry) {
    if (entries_.emplace(entry.path(), entry).second) AddVersionsOf(entry.own_path());
  }

  const SplitTree& tree_;
  trees::Entries entries_;
  std::set<std::string> seen_;
  std::set<std::string> prefixes_;
};

}  // namespace

void Merge(std::span<const Changes> changes, const pb::Attempt& attempt, saves::Area area,
           trees::Entries& tree) {
  Versions versions(std::move(tree), attempt, area);
  // Removals come first, so that none takes what was saved at the same moment.
  for (const Changes& each : changes) {
    for (const auto& [path, change] : each.entries) {
      if (change.kind() == Kind::REMOVED) versions.Remove(change, each.position);
    }
  }
  for (const Changes& each : changes) {
    for (const auto& [path, change] : each.entries) {
      if (change.kind() == Kind::REMOVED) continue;
      change.same_content() ? versions.Restate(change, each.position) : versions.Add(change, each.position);
    }
  }
  tree = versions.ToTree();
}

bool Merge(std::span<const Changes> changes, const pb::Attempt& attempt, saves::Area area, SplitTree& tree) {
  Surroundings around(tree);
  for (const Changes& each : changes) {
    for (const auto& [path, change] : each.entries) around.Add(change);
  }
  trees::Entries merged = around.entries();
  Merge(changes, attempt, area, merged);
  return tree.Replace(around.entries(), merged);
}

}  // namespace muster::blobs

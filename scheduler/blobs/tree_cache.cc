#include "scheduler/blobs/tree_cache.h"

#include "filetree/saves/areas.h"

namespace muster::blobs {

std::shared_ptr<const TreePart> PartCache::Find(const std::string& owner, const std::string& name) {
  const std::string key = name + owner;
  const std::scoped_lock lock(mutex_);
  if (auto aged = old_.extract(key)) {
    young_entries_ += aged.mapped()->entries.size();
    young_.insert(std::move(aged));
  }
  return young_.contains(key) ? young_.at(key) : nullptr;
}

void PartCache::Add(const std::string& owner, const std::shared_ptr<const TreePart>& part) {
  std::unique_lock lock(mutex_);
  if (young_.emplace(part->name + owner, part).second) young_entries_ += part->entries.size();
  if (young_entries_ <= trees::kMaxEntries + trees::kMaxEntries / 4) return;
  lock.unlock();
  Age();
}

void PartCache::Age() {
  // Freed after the lock.
  decltype(old_) dropped;
  const std::scoped_lock lock(mutex_);
  dropped = std::exchange(old_, std::exchange(young_, {}));
  young_entries_ = 0;
}

Result<const trees::Entries*> TreeCache::Read(const std::string& tree) {
  if (!read_.contains(tree)) {
    MUSTER_ASSIGN(trees::Entries entries, store_.Read(owner_, tree));
    read_[tree] = std::move(entries);
  }
  return &read_.at(tree);
}

Result<const trees::Entries*> TreeCache::ReadRecorded(const std::string& tree) {
  auto entries = Read(tree);
  if (!IsMissing(entries)) return entries;
  damage_ = entries.error().message;
  return Read("");
}

Result<SplitTree> TreeCache::Load(const std::string& tree) {
  if (tree.empty()) return SplitTree();
  const auto read = [this](const std::string& name) { return store_.ReadContent(owner_, name); };
  MUSTER_ASSIGN(const pb::TreeRoot root, trees::DecodeRoot(tree, read));
  if (!root.is_split()) {
    MUSTER_ASSIGN(trees::Entries entries, trees::Decode(tree, read));
    return SplitTree(std::move(entries));
  }
  SplitTree::Parts parts;
  for (const std::string& name : root.parts()) {
    std::shared_ptr<const TreePart> part = parts_.Find(owner_, name);
    if (part == nullptr) {
      MUSTER_ASSIGN(const std::string bytes, read(name));
      MUSTER_ASSIGN(trees::Entries entries, trees::DecodeEntries(tree, bytes));
      parts_.Add(owner_, part = std::make_shared<const TreePart>(std::move(entries), name));
    }
    if (!part->entries.empty()) parts.push_back(std::move(part));
  }
  return SplitTree(std::move(parts));
}

Result<const SplitTree*> TreeCache::OpenRecorded(const std::string& tree) {
  if (opened_.contains(tree)) return &opened_.at(tree);
  auto loaded = Load(tree);
  if (IsMissing(loaded)) {
    damage_ = loaded.error().message;
    return OpenRecorded("");
  }
  MUSTER_TRY(loaded);
  return &(opened_[tree] = std::move(*loaded));
}

Result<std::string> TreeCache::Write(SplitTree tree) {
  if (tree.parts().empty()) return std::string();
  MUSTER_ASSIGN(const trees::Encoded encoded,
                tree.Encode([this](const std::string& name) { return store_.Has(owner_, name); }));
  MUSTER_ASSIGN(std::string name, store_.Write(owner_, encoded));
  written_.push_back(name);
  for (const auto& part : tree.parts()) {
    if (tree.parts().size() > 1) parts_.Add(owner_, part);
  }
  if (!opened_.contains(name)) opened_[name] = std::move(tree);
  return name;
}

Status TreeCache::Describe(pb::FileSet& files) {
  std::set<std::string> nodes;
  pb::FileTotals totals;
  const auto count = [&](const SplitTree& tree, bool is_result) {
    for (const auto& part : tree.parts()) {
      nodes.insert(part->nodes.begin(), part->nodes.end());
      if (!is_result) continue;
      totals.set_files(totals.files() + part->totals.files());
      totals.set_bytes(totals.bytes() + part->totals.bytes());
    }
  };
  for (const saves::Area area : saves::kAreas) {
    MUSTER_ASSIGN(const SplitTree* tree, OpenRecorded(saves::TreeOf(files, area)));
    count(*tree, area != pb::Area::CHECKPOINT);
    for (const auto& part : tree->parts()) {
      for (const std::string& list : part->lists) {
        MUSTER_ASSIGN(const SplitTree* listed, OpenRecorded(list));
        count(*listed, area != pb::Area::CHECKPOINT);
      }
    }
  }
  *files.mutable_results() = totals;
  files.mutable_nodes()->Assign(nodes.begin(), nodes.end());
  return {};
}

}  // namespace muster::blobs

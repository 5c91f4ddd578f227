#include "scheduler/blobs/split_tree.h"

#include <algorithm>

namespace muster::blobs {
namespace {

constexpr size_t kMostEntriesInPart = 1000;
constexpr uint64_t kMostBytesInPart = trees::kBlobBytes / 2;

uint64_t EncodedSize(const pb::FileEntry& entry) {
  constexpr uint64_t kTagAndLength = 5;
  return entry.ByteSizeLong() + kTagAndLength;
}

// Parts that are cut start half full, so that the next changes cut none.
void AppendParts(trees::Entries entries, SplitTree::Parts& parts) {
  uint64_t total = 0;
  for (const auto& [path, entry] : entries) total += EncodedSize(entry);
  const bool fits = entries.size() <= kMostEntriesInPart && total <= kMostBytesInPart;
  while (!entries.empty()) {
    trees::Entries part;
    if (fits) part.swap(entries);
    for (uint64_t bytes = 0; !entries.empty() && part.size() < kMostEntriesInPart / 2;) {
      bytes += EncodedSize(entries.begin()->second);
      if (!part.empty() && bytes > kMostBytesInPart / 2) break;
      part.insert(part.end(), entries.extract(entries.begin()));
    }
    parts.push_back(std::make_shared<const TreePart>(std::move(part)));
  }
}

}  // namespace

TreePart::TreePart(trees::Entries own, std::string blob_name)
    : entries(std::move(own)), name(std::move(blob_name)) {
  for (const auto& [path, entry] : entries) {
    list_bytes += EncodedSize(entry);
    if (entry.has_kept()) nodes.insert(entry.kept().node());
    if (!entry.list().empty()) lists.push_back(entry.list());
    if (entry.kind() == pb::FileEntry::DIRECTORY || entry.kind() == pb::FileEntry::REMOVED ||
        !entry.list().empty())
      continue;
    totals.set_files(totals.files() + 1);
    totals.set_bytes(totals.bytes() + entry.size());
  }
  if (name.empty()) name = trees::NameOf(Encode());
}

std::string TreePart::Encode() const {
  pb::FileTree tree;
  for (const auto& [path, entry] : entries) *tree.add_entries() = entry;
  return tree.SerializeAsString();
}

SplitTree::SplitTree(trees::Entries entries) { AppendParts(std::move(entries), parts_); }

size_t SplitTree::IndexFor(const std::string& path) const {
  const auto after = std::ranges::upper_bound(
      parts_, path, {}, [](const auto& part) -> const std::string& { return part->entries.begin()->first; });
  return after == parts_.begin() ? 0 : after - parts_.begin() - 1;
}

const pb::FileEntry* SplitTree::Find(const std::string& path) const {
  if (parts_.empty()) return nullptr;
  const trees::Entries& entries = parts_[IndexFor(path)]->entries;
  const auto found = entries.find(path);
  return found == entries.end() ? nullptr : &found->second;
}

void SplitTree::Select(const std::string& prefix, trees::Entries& into) const {
  for (size_t index = parts_.empty() ? 0 : IndexFor(prefix); index < parts_.size(); ++index) {
    const trees::Entries& entries = parts_[index]->entries;
    for (auto entry = entries.lower_bound(prefix); entry != entries.end(); ++entry) {
      if (!entry->first.starts_with(prefix)) return;
      into.insert(*entry);
    }
  }
}

bool SplitTree::Replace(const trees::Entries& before, const trees::Entries& after) {
  if (parts_.empty()) {
    AppendParts(after, parts_);
    return !after.empty();
  }
  std::map<size_t, trees::Entries> changed;
  const auto entries_for = [&](const std::string& path) -> trees::Entries& {
    const size_t index = IndexFor(path);
    return changed.try_emplace(index, parts_[index]->entries).first->second;
  };
  for (const auto& [path, entry] : before) {
    if (!after.contains(path)) entries_for(path).erase(path);
  }
  for (const auto& [path, entry] : after) {
    const pb::FileEntry* old = Find(path);
    if (old == nullptr || old->SerializeAsString() != entry.SerializeAsString())
      entries_for(path)[path] = entry;
  }
  Parts parts;
  for (size_t index = 0; index < parts_.size(); ++index)
    changed.contains(index) ? AppendParts(std::move(changed.at(index)), parts)
                            : parts.push_back(parts_[index]);
  parts_ = std::move(parts);
  return !changed.empty();
}

Result<trees::Encoded> SplitTree::Encode(const std::function<bool(const std::string&)>& is_stored) const {
  size_t count = 0;
  uint64_t bytes = 0;
  bool can_be_split = parts_.size() <= trees::kMaxParts;
  for (const auto& part : parts_) {
    count += part->entries.size();
    bytes += part->list_bytes;
    can_be_split &= part->list_bytes <= trees::kBlobBytes;
  }
  if (count > trees::kMaxEntries) return trees::TooManyEntries();
  if (count <= kMostEntriesInPart || bytes > trees::kMaxListBytes || !can_be_split) {
    trees::Entries all;
    Select("", all);
    return trees::Encode(all);
  }
  trees::Encoded encoded;
  pb::TreeRoot root;
  root.set_format_version(trees::kFormatVersion);
  root.set_is_split(true);
  for (const auto& part : parts_) {
    root.add_parts(part->name);
    if (!is_stored(part->name)) encoded.blobs[part->name] = part->Encode();
  }
  encoded.name = trees::NameOf(root.SerializeAsString());
  encoded.blobs[encoded.name] = root.SerializeAsString();
  return encoded;
}

}  // namespace muster::blobs

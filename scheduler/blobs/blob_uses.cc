#include "scheduler/blobs/blob_uses.h"

#include <algorithm>
#include <ranges>

#include "common/base/text.h"

namespace muster::blobs {
namespace {

// A tree's entry may stand for a further tree. Only a made-up one goes deeper than that.
constexpr int kDeepestList = 8;

}  // namespace

BlobUses::Key BlobUses::KeyOf(const std::string& name) {
  Key key{};
  FromHex(name).copy(key.data(), key.size());
  return key;
}

std::string BlobUses::NameOf(const Key& key) { return Hex({key.data(), key.size()}); }

Result<BlobUses::Children> BlobUses::ChildrenOf(Kind kind, const Key& key) const {
  const std::string name = NameOf(key);
  Children children;
  trees::Entries entries;
  if (kind == kRoot) {
    MUSTER_ASSIGN(const pb::TreeRoot root, trees::DecodeRoot(name, disk_.read));
    for (const std::string& part : root.parts())
      children.blobs.emplace_back(root.is_split() ? kPart : kPieceOfList, KeyOf(part));
    if (root.is_split()) return children;
    MUSTER_ASSIGN(entries, trees::Decode(name, disk_.read));
  } else if (kind == kPart) {
    MUSTER_ASSIGN(const std::string bytes, disk_.read(name));
    MUSTER_ASSIGN(entries, trees::DecodeEntries(name, bytes));
  }
  for (const auto& [path, entry] : entries) {
    children.file_bytes += entry.size();
    for (const std::string& blob : entry.blobs()) children.blobs.emplace_back(kContent, KeyOf(blob));
    if (!entry.list().empty()) children.blobs.emplace_back(kRoot, KeyOf(entry.list()));
  }
  return children;
}

void BlobUses::Measure(const Key& key, Use& use) {
  const std::string name = NameOf(key);
  bytes_ -= use.bytes;
  use.bytes = static_cast<uint32_t>(disk_.find(name));
  bytes_ += use.bytes;
  if (use.bytes > 0 && use.counts[kContent] > 0) disk_.on_content(name);
}

void BlobUses::Add(Kind kind, const Key& key, int depth) {
  Use& use = uses_[key];
  if (use.counts.at(kind)++ > 0) return;
  unused_.erase(key);
  Measure(key, use);
  if (kind == kRoot || kind == kPart) AddChildren(kind, key, depth);
}

void BlobUses::AddChildren(Kind kind, const Key& key, int depth) {
  const auto children = depth < kDeepestList ? ChildrenOf(kind, key) : Error{};
  if (!children.ok()) return (void)unread_.emplace(kind, key);
  uint64_t listed_bytes = children->file_bytes;
  for (const auto& [child_kind, child] : children->blobs) {
    Add(child_kind, child, depth + 1);
    if (child_kind == kPart) listed_bytes += uses_.at(child).listed_bytes;
  }
  uses_.at(key).listed_bytes = listed_bytes;
}

void BlobUses::Drop(Kind kind, const Key& key, int depth) {
  Use& use = uses_.at(key);
  if (--use.counts.at(kind) > 0) return;
  if (use.counts == Use().counts) unused_.insert(key);
  if ((kind != kRoot && kind != kPart) || unread_.erase({kind, key}) != 0) return;
  const auto children = depth < kDeepestList ? ChildrenOf(kind, key) : Error{};
  is_exact_ &= children.ok();
  if (!children.ok()) return;
  for (const auto& [child_kind, child] : children->blobs) Drop(child_kind, child, depth + 1);
}

void BlobUses::Refer(uint64_t referrer, const std::vector<std::string>& trees) {
  std::vector<Key> keys;
  for (const std::string& tree : trees | std::views::filter(trees::IsBlobName))
    Add(kRoot, keys.emplace_back(KeyOf(tree)), 0);
  for (const Key& key : std::exchange(referrers_[referrer], keys)) Drop(kRoot, key, 0);
  if (keys.empty()) referrers_.erase(referrer);
}

void BlobUses::ReadAgain() {
  for (const auto& [kind, key] : std::exchange(unread_, {})) AddChildren(kind, key, 0);
}

void BlobUses::Note(const std::string& name) {
  const Key key = KeyOf(name);
  Use& use = uses_[key];
  if (use.counts == Use().counts) unused_.insert(key);
  Measure(key, use);
}

std::vector<std::string> BlobUses::TakeUnused() {
  std::vector<std::string> names;
  for (const Key& key : std::exchange(unused_, {})) {
    bytes_ -= uses_.extract(key).mapped().bytes;
    names.push_back(NameOf(key));
  }
  return names;
}

std::vector<std::string> BlobUses::DamagedLists() const {
  std::unordered_set<Key, HashOfKey> pinned;
  if (referrers_.contains(kPins) && !unread_.empty())
    pinned.insert(referrers_.at(kPins).begin(), referrers_.at(kPins).end());
  std::vector<std::string> names;
  for (const auto& [kind, key] : unread_) {
    if (kind != kRoot || uses_.at(key).counts[kRoot] > pinned.count(key)) names.push_back(NameOf(key));
  }
  return names;
}

uint64_t BlobUses::UnusedBytes() const {
  uint64_t bytes = 0;
  for (const Key& key : unused_) bytes += uses_.at(key).bytes;
  return bytes;
}

void BlobUses::AnnounceContent() const {
  for (const auto& [key, use] : uses_) {
    if (use.counts[kContent] > 0) disk_.on_content(NameOf(key));
  }
}

std::map<uint64_t, uint64_t> BlobUses::Largest(size_t count) const {
  std::vector<std::pair<uint64_t, uint64_t>> ranked;
  for (const auto& [referrer, keys] : referrers_) {
    if (referrer == kPins) continue;
    uint64_t& bytes = ranked.emplace_back(0, referrer).first;
    for (const Key& key : keys) bytes += uses_.at(key).listed_bytes;
  }
  std::ranges::sort(ranked, std::greater());
  std::map<uint64_t, uint64_t> sizes;
  for (const auto& [listed_bytes, referrer] : ranked | std::views::take(count)) {
    std::vector<std::pair<Kind, Key>> left;
    for (const Key& key : referrers_.at(referrer)) left.emplace_back(kRoot, key);
    std::unordered_set<Key, HashOfKey> seen;
    while (!left.empty()) {
      const auto [kind, key] = left.back();
      left.pop_back();
      if (!uses_.contains(key) || !seen.insert(key).second) continue;
      sizes[referrer] += uses_.at(key).bytes;
      if (kind != kRoot && kind != kPart) continue;
      if (const auto children = ChildrenOf(kind, key); children.ok())
        left.insert(left.end(), children->blobs.begin(), children->blobs.end());
    }
  }
  return sizes;
}

}  // namespace muster::blobs

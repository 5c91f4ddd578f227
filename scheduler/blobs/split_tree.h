// A tree in parts of up to a thousand entries, so that a change costs only the parts that it touches. A
// SplitTree is cheap to copy, and shares its parts with its copies.
#pragma once

#include <memory>
#include <set>
#include <vector>

#include "filetree/trees/tree.h"
#include "proto/saves.pb.h"

namespace muster::blobs {

// It never changes, so threads may share it.
struct TreePart {
  // `blob_name` is empty unless the part has been read from that blob.
  explicit TreePart(trees::Entries own, std::string blob_name = "");

  [[nodiscard]] std::string Encode() const;

  trees::Entries entries;
  std::string name;
  // The size of Encode(), within a few bytes for each entry.
  uint64_t list_bytes = 0;
  // Without directories, removals and lists.
  pb::FileTotals totals;
  // The nodes that keep some of the files, and the trees that entries stand for.
  std::set<std::string> nodes;
  std::vector<std::string> lists;
};

class SplitTree {
 public:
  using Parts = std::vector<std::shared_ptr<const TreePart>>;

  SplitTree() = default;
  explicit SplitTree(trees::Entries entries);
  // In the order of their paths, and none empty.
  explicit SplitTree(Parts parts) : parts_(std::move(parts)) {}

  [[nodiscard]] const Parts& parts() const { return parts_; }
  // Null if there is no such entry.
  [[nodiscard]] const pb::FileEntry* Find(const std::string& path) const;
  // Adds the entries whose paths begin with `prefix` to `into`.
  void Select(const std::string& prefix, trees::Entries& into) const;
  // Replaces the entries `before`, which the tree must have, with `after`. Returns whether anything changed.
  bool Replace(const trees::Entries& before, const trees::Entries& after);

  // The blobs of the tree, without the parts for which `is_stored` holds. A small tree is not split.
  [[nodiscard]] Result<trees::Encoded> Encode(const std::function<bool(const std::string&)>& is_stored) const;

 private:
  // The index of the part that has, or would get, this path. There must be a part.
  [[nodiscard]] size_t IndexFor(const std::string& path) const;

  Parts parts_;
};

}  // namespace muster::blobs

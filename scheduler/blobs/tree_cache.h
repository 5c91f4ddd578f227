// Reads and writes the trees of jobs' saves.
#pragma once

#include "scheduler/blobs/blob_store.h"
#include "scheduler/blobs/split_tree.h"

namespace muster::blobs {

// Keeps the parts of split trees in memory from one save to the next. Thread-safe.
class PartCache {
 public:
  // Null if it is not there.
  std::shared_ptr<const TreePart> Find(const std::string& owner, const std::string& name);
  void Add(const std::string& owner, const std::shared_ptr<const TreePart>& part);
  // Drops the parts that have not been used since the last call.
  void Age();

 private:
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const TreePart>> young_;
  std::map<std::string, std::shared_ptr<const TreePart>> old_;
  size_t young_entries_ = 0;
};

// Reads and writes one owner's trees, each at most once. What it returns lives as long as it does.
class TreeCache {
 public:
  TreeCache(BlobStore& store, PartCache& parts, std::string owner)
      : store_(store), parts_(parts), owner_(std::move(owner)) {}

  Result<const trees::Entries*> Read(const std::string& tree);
  // These two are for a tree that a job's record names. After a restore from a backup such a tree may have
  // been collected; it then reads as empty.
  Result<const trees::Entries*> ReadRecorded(const std::string& tree);
  Result<const SplitTree*> OpenRecorded(const std::string& tree);
  // Why a recorded tree could not be read. Empty if all could.
  [[nodiscard]] const std::string& damage() const { return damage_; }
  Result<std::string> Write(trees::Entries entries) { return Write(SplitTree(std::move(entries))); }
  Result<std::string> Write(SplitTree tree);
  // Fills in `files.results` (the number and size of the files) and `files.nodes` (the nodes that keep some).
  Status Describe(pb::FileSet& files);

  // The trees from Write. The blob store pins them until the caller releases them.
  [[nodiscard]] const std::vector<std::string>& written() const { return written_; }
  [[nodiscard]] BlobStore& store() const { return store_; }

 private:
  Result<SplitTree> Load(const std::string& tree);

  BlobStore& store_;
  PartCache& parts_;
  std::string owner_;
  std::map<std::string, trees::Entries> read_;
  std::map<std::string, SplitTree> opened_;
  std::vector<std::string> written_;
  std::string damage_;
};

}  // namespace muster::blobs

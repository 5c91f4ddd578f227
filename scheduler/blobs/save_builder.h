// Builds a job's next save from its last save and its replicas' changes. Use it on the blob store's thread.
#pragma once

#include "scheduler/blobs/blob_store.h"
#include "scheduler/blobs/merge.h"

namespace muster::blobs {

// Reads and writes one owner's trees, each at most once.
class TreeCache {
 public:
  TreeCache(BlobStore& store, std::string owner) : store_(store), owner_(std::move(owner)) {}

  // The result lives as long as the cache.
  Result<const trees::Entries*> Read(const std::string& tree);
  // Like Read, for a tree that a job's record names. After a restore from a backup such a tree may have been
  // collected; it then reads as empty.
  Result<const trees::Entries*> ReadRecorded(const std::string& tree);
  // Why ReadRecorded could not read a tree. Empty if it could read all.
  [[nodiscard]] const std::string& damage() const { return damage_; }
  Result<std::string> Write(trees::Entries entries);
  // Fills in `files.results` (the number and size of the files) and `files.nodes` (the nodes that keep some).
  Status Describe(pb::FileSet& files);

  // The trees from Write. The blob store pins them until the caller releases them.
  [[nodiscard]] const std::vector<std::string>& written() const { return written_; }

 private:
  BlobStore& store_;
  std::string owner_;
  std::map<std::string, trees::Entries> read_;
  std::vector<std::string> written_;
  std::string damage_;
};

// The changes of several replicas, one entry per replica.
using Parts = std::vector<pb::FileState::Final>;

class SaveBuilder {
 public:
  SaveBuilder(TreeCache& trees, const pb::Attempt& attempt, pb::FileState& state, int64_t now_micros)
      : trees_(trees), attempt_(attempt), state_(state), now_micros_(now_micros) {}

  // Merges `parts` into the job's last save. `is_whole` means that the program has declared its checkpoint
  // complete, so no earlier save is kept to fall back on.
  Status AddSave(const Parts& parts, bool is_whole);
  // Adds a replica's last changes to the attempt's final files. Log files among them also go into the last
  // save.
  Status AddFinal(const pb::FileState::Final& final);

 private:
  using AreaChanges = saves::PerArea<std::vector<Changes>>;

  Result<AreaChanges> Load(const Parts& parts);
  Status Advance(const AreaChanges& changes, bool is_whole, pb::Save& save);
  Status Lay(const AreaChanges& changes, pb::FileSet& files);
  Status LayLogs(const AreaChanges& changes, pb::FileSet& files);
  Result<bool> AddsCheckpoint(const AreaChanges& changes, const pb::FileSet& files);
  Result<bool> BeginsCheckpoint(const AreaChanges& changes, const pb::Save& save);
  // `files` less the entries for which `goes` holds.
  Result<pb::FileSet> Without(pb::FileSet files,
                              const std::function<bool(saves::Area, const pb::FileEntry&)>& goes);
  Result<pb::FileSet> WithoutBegunDirs(const AreaChanges& changes, const pb::FileSet& files);

  TreeCache& trees_;
  const pb::Attempt& attempt_;
  pb::FileState& state_;
  const int64_t now_micros_;
};

}  // namespace muster::blobs

// Stores users' blobs within their quotas, and collects those that no job needs. A tree is a list of files,
// itself stored as blobs. Owners share nothing, so no owner can learn what another has. Use it from one
// thread.
#pragma once

#include <set>

#include "common/base/units.h"
#include "filetree/trees/tree.h"
#include "proto/api.pb.h"
#include "proto/store.pb.h"
#include "scheduler/blobs/blob_files.h"

namespace muster::blobs {

class BlobStore {
 public:
  struct Settings {
    std::string dir;
    // The most disk space for one owner's blobs.
    uint64_t quota_bytes;
    // The disk space that blobs must leave free.
    uint64_t reserve_bytes;
    // Returns the trees that an owner's jobs refer to. Collect keeps their blobs.
    std::function<Result<std::vector<pb::TreeList>>(const std::string&)> trees_of;
    // The monotonic clock, by which pins expire.
    std::function<Millis()> now;
  };

  // Creates `dir` if need be. Fails if it holds blobs of another format.
  static Status Prepare(const std::string& dir);
  explicit BlobStore(Settings settings) : settings_(std::move(settings)), files_(settings_.dir) {}

  // Stores each zstd frame as a blob, also in place of a damaged one. The blobs are on disk when this
  // returns.
  Status Put(const std::string& owner, const std::vector<std::string>& frames);
  // Returns the frames of the first blobs in `names`: at least one, and more until the answer has about 8
  // MiB.
  [[nodiscard]] Result<pb::GetBlobsResponse> Get(const std::string& owner,
                                                 const std::vector<std::string>& names) const;

  [[nodiscard]] bool Has(const std::string& owner, const std::string& name) const {
    return files_.Has(owner, name);
  }
  // Whether an upload of `bytes` would fit, as far as the last collection has counted.
  [[nodiscard]] bool HasRoom(const std::string& owner, uint64_t bytes) const;

  // Tells which blobs of `tree` are missing or damaged, and pins the tree for an hour so that Collect
  // spares it.
  Result<pb::OfferTreeResponse> Offer(const std::string& owner, const std::string& tree);
  // Ends the pin from Offer early.
  void Withdraw(const std::string& owner, const std::string& tree);
  // Hold pins an existing tree, and fails with kNotFound if any of its blobs is missing. Write stores and
  // pins a new tree, and returns its name. Both pins last until Release.
  Status Hold(const std::string& owner, const std::string& tree);
  Result<std::string> Write(const std::string& owner, const trees::Entries& entries);
  void Release(const std::string& owner, const std::string& tree);
  // An empty `tree` name gives no entries.
  [[nodiscard]] Result<trees::Entries> Read(const std::string& owner, const std::string& tree) const;

  // Sets aside the blobs that no job and no pin needs, and deletes them 12 to 24 calls later, or when the
  // disk runs short. Looks only at owners who have stored blobs, or have been passed to NoteGarbage, since
  // they were last cleaned up.
  Status Collect();
  // Moves the blobs that no job needs to `place`, from where nothing deletes them. Returns how many.
  Result<size_t> KeepUnneededIn(const std::string& place);
  // Between these two, no blob is set aside. Pairs may overlap.
  void Freeze() { ++freezes_; }
  void Thaw() { --freezes_; }
  void NoteGarbage(const std::string& owner) { untidy_.insert(owner); }
  // Calls NoteGarbage for every owner that has a directory.
  Status NoteAllOwners();

 private:
  struct Pin {
    Millis until{};
    int holders = 0;
  };

  // The blobs that encode a tree itself, up to the first that could not be read, and the size of their
  // content.
  struct Trail {
    std::vector<std::string> names;
    uint64_t bytes = 0;
  };

  struct Needs {
    std::set<std::string> blobs;
    // The trees of jobs that cannot be read, and so may need any blob.
    std::vector<std::string> damaged_trees;
  };

  Result<trees::Entries> Walk(const std::string& owner, const std::string& tree, Trail& trail) const;
  // Reads up to `checked_bytes` of the blobs that are there, to find those that are damaged.
  Result<pb::OfferTreeResponse> FindMissing(const std::string& owner, const std::string& tree,
                                            uint64_t checked_bytes);
  Status CheckRoom(const std::string& owner, uint64_t bytes, uint64_t slack);
  [[nodiscard]] bool HasLessThan(uint64_t bytes) const;
  Result<Needs> Needed(const std::string& owner);
  // Returns how many blobs it has moved to `place`.
  Result<size_t> Collect(const std::string& owner, const std::string& place);
  Status DeleteUnused();

  Settings settings_;
  // A read may bring back a blob that was set aside, and remembers that it has checked one.
  mutable BlobFiles files_;
  int freezes_ = 0;
  uint64_t collections_ = 0;
  // Bytes on disk, for each owner whose blobs have been counted.
  std::map<std::string, uint64_t> used_;
  std::map<std::string, std::map<std::string, Pin>> pins_;
  // The owners that the next Collect looks at.
  std::set<std::string> untidy_;
};

}  // namespace muster::blobs

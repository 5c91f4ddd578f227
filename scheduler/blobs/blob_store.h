// Stores users' blobs as files: DIR/OWNER/NAME holds one blob as a zstd frame. A tree is a list of files,
// itself stored as blobs. Owners share nothing, so no owner can learn what another has. Use it from one
// thread.
#pragma once

#include <set>

#include "common/base/units.h"
#include "filetree/trees/tree.h"
#include "proto/api.pb.h"
#include "proto/store.pb.h"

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
  explicit BlobStore(Settings settings) : settings_(std::move(settings)) {}

  // Stores each zstd frame as a blob. The blobs are on disk when this returns.
  Status Put(const std::string& owner, const std::vector<std::string>& frames);
  // Returns the frames of the first blobs in `names`: at least one, and more until the answer has about 8
  // MiB.
  [[nodiscard]] Result<pb::GetBlobsResponse> Get(const std::string& owner,
                                                 const std::vector<std::string>& names) const;

  // Tells which blobs of `tree` are still to be uploaded, and pins the tree for an hour so that Collect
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

  // Deletes the blobs that no job and no pin needs. Looks only at owners who have stored blobs, or have been
  // passed to NoteGarbage, since they were last cleaned up.
  Status Collect();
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

  [[nodiscard]] std::string PathOf(const std::string& owner, const std::string& name) const;
  Result<trees::Entries> Walk(const std::string& owner, const std::string& tree, Trail& trail) const;
  Status CheckRoom(const std::string& owner, uint64_t bytes, uint64_t slack);
  Result<std::set<std::string>> Needed(const std::string& owner);
  Status Collect(const std::string& owner);

  Settings settings_;
  // Bytes on disk, for each owner whose blobs have been counted.
  std::map<std::string, uint64_t> used_;
  std::map<std::string, std::map<std::string, Pin>> pins_;
  // The owners that the next Collect looks at.
  std::set<std::string> untidy_;
};

}  // namespace muster::blobs

// Users' blobs, as files: DIR/OWNER/NAME has the zstd frame. Owners share nothing, so none can learn what
// another has. Use it from one thread.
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
    // For each owner.
    uint64_t quota_bytes;
    // Of the disk, for others.
    uint64_t reserve_bytes;
    // The trees that an owner's jobs have.
    std::function<Result<std::vector<pb::TreeList>>(const std::string&)> trees_of;
    // The monotonic clock, by which pins expire.
    std::function<Millis()> now;
  };

  // Refuses a directory of a newer format.
  static Status Prepare(const std::string& dir);
  explicit BlobStore(Settings settings) : settings_(std::move(settings)) {}

  // They are on disk when it returns.
  Status Put(const std::string& owner, const std::vector<std::string>& frames);
  // The first one or more.
  [[nodiscard]] Result<pb::GetBlobsResponse> Get(const std::string& owner,
                                                 const std::vector<std::string>& names) const;

  // Pins the tree for an hour: nothing of it is collected meanwhile.
  Result<pb::OfferTreeResponse> Offer(const std::string& owner, const std::string& tree);
  // Ends that hour.
  void Withdraw(const std::string& owner, const std::string& tree);
  // These two pin it until Release. To be held, it must be whole.
  Status Hold(const std::string& owner, const std::string& tree);
  Result<std::string> Write(const std::string& owner, const trees::Entries& entries);
  void Release(const std::string& owner, const std::string& tree);
  // The empty name has no entries.
  [[nodiscard]] Result<trees::Entries> Read(const std::string& owner, const std::string& tree) const;

  // Deletes the blobs that no job and no pin needs, of the owners who have stored or lost some.
  Status Collect();
  void NoteGarbage(const std::string& owner) { untidy_.insert(owner); }
  Status NoteAllOwners();

 private:
  struct Pin {
    Millis until{};
    int holders = 0;
  };

  // The blobs that hold a tree itself, up to any that could not be read, and their content's size.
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
  // By owner, once counted.
  std::map<std::string, uint64_t> used_;
  std::map<std::string, std::map<std::string, Pin>> pins_;
  std::set<std::string> untidy_;
};

}  // namespace muster::blobs

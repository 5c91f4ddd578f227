// Stores users' blobs within their quotas, and collects those that no job needs. A tree is a list of files,
// itself stored as blobs. Owners share nothing, so no owner can learn what another has. Thread-safe.
//
// A blob lies on the scheduler's disk, in the file store, or on the nodes that keep it for that store.
#pragma once

#include <set>
#include <shared_mutex>

#include "proto/api.pb.h"
#include "proto/peers.pb.h"
#include "scheduler/blobs/collector.h"
#include "scheduler/blobs/file_mover.h"

namespace muster::blobs {

// Of a directory of blobs. Version 2 may have stubs and split trees.
inline constexpr uint64_t kDirVersion = 2;

class BlobStore {
 public:
  // Returns once the nodes of a CopySet have sent these blobs to TakeDrained.
  using Recall = std::function<Status(uint64_t set, const std::vector<std::string>& names)>;
  struct Settings {
    std::string dir;
    // The most space for one owner's blobs.
    uint64_t quota_bytes;
    // The disk space that blobs must leave free.
    uint64_t reserve_bytes;
    // Returns the trees that an owner's records refer to. Later changes come through Refer.
    std::function<Result<TreesByReferrer>(const std::string&)> trees_of;
    // The monotonic clock, by which pins expire.
    std::function<Millis()> now = [] { return Millis(0); };
    pb::FileStoreLocation file_store = {};

    Recall recall = {};
    Mirror* mirror = &Mirror::None();
  };
  // By name: the size of each frame.
  using Sizes = std::map<std::string, uint64_t>;

  // Creates `dir` if need be. Fails if it holds blobs of a newer format.
  static Status Prepare(const std::string& dir);
  explicit BlobStore(Settings settings);

  // Stores each zstd frame as a blob, also in place of a damaged one. The blobs are on disk when this
  // returns.
  Status Put(const std::string& owner, const std::vector<std::string>& frames);
  // Returns the frames of the first blobs in `names`: at least one, and more until the answer has about 8
  // MiB. It may wait for the file store or for nodes, unless AreHere.
  [[nodiscard]] Result<pb::GetBlobsResponse> Get(const std::string& owner,
                                                 const std::vector<std::string>& names) const;
  [[nodiscard]] bool AreHere(const std::string& owner, const std::vector<std::string>& names) const;

  [[nodiscard]] bool Has(const std::string& owner, const std::string& name) const;
  // Whether an upload of `bytes` would fit, as far as the last collection has counted.
  [[nodiscard]] bool HasRoom(const std::string& owner, uint64_t bytes) const;

  // Tells which blobs of `tree` are missing or damaged, and pins the tree for an hour so that Collect
  // spares it. Fails with kUnavailable if there will be room once a drain has gone further.
  Result<pb::OfferTreeResponse> Offer(const std::string& owner, const std::string& tree);
  // Hold pins an existing tree, and fails with kNotFound if any of its blobs is missing. Write stores and
  // pins a new tree, and returns its name. Both pins last until Collector::Release.
  Status Hold(const std::string& owner, const std::string& tree);
  Result<std::string> Write(const std::string& owner, const trees::Encoded& tree);
  // An empty `tree` name gives no entries.
  [[nodiscard]] Result<trees::Entries> Read(const std::string& owner, const std::string& tree) const;
  [[nodiscard]] Result<std::string> ReadContent(const std::string& owner, const std::string& name) const;

  // From now on the set's blobs count as stored.
  Status AddCopySet(const pb::CopySet& set);
  // Reads the sets that an earlier process has added. They all count as ones that can be had.
  std::vector<pb::CopySet> LoadCopySets();
  // The blobs of a set that cannot be had count as missing.
  void SetCanBeHad(const pb::CopySet& set, bool can_be_had);
  // Returns, by set, the blobs that are still needed and that only nodes have. A set without any is gone.
  Result<std::map<uint64_t, Sizes>> Undrained(const std::string& owner, const std::vector<pb::CopySet>& sets);
  // Takes frames from a node, in the place of their stubs.
  Status TakeDrained(const std::string& owner, const std::vector<std::string>& frames);
  // A node has put these blobs into the file store.
  Status NoteDrained(const std::string& owner, const std::map<std::string, Stub>& stubs);

  // Sets aside the blobs that no job and no pin needs, and deletes them 12 to 24 calls later, or when the
  // disk runs short.
  Status Collect();
  // Moves the blobs that no job needs to `place`, from where nothing deletes them. Returns how many.
  Result<size_t> KeepUnneededIn(const std::string& place);
  // Counts all owners' blobs, and moves some into the file store. Returns whether more are waiting.
  Result<bool> MoveSome();
  // Between these two, no blob is set aside or deleted. Pairs may overlap.
  void Freeze() { ++freezes_; }
  void Thaw() { --freezes_; }

  // It lives as long as the store.
  Collector& CollectorOf(const std::string& owner) const;
  // Those that have a directory, or a collector.
  [[nodiscard]] std::set<std::string> Owners() const;
  [[nodiscard]] BlobFiles& files() const { return files_; }
  [[nodiscard]] FileStores& stores() const { return stores_; }
  FileMover& mover() { return mover_; }
  // Whether the mover has been told of all blobs that are not in the wanted store.
  [[nodiscard]] bool knows_all_moves() const;
  [[nodiscard]] const Settings& settings() const { return settings_; }

 private:
  [[nodiscard]] Result<std::string> FetchElsewhere(const std::string& owner, const std::string& name,
                                                   const Stub& stub) const;
  [[nodiscard]] bool IsThere(const BlobFiles::Found& found) const;
  // Reads up to `checked_bytes` of the blobs on the scheduler's disk, to find those that are damaged.
  Result<pb::OfferTreeResponse> FindMissing(const std::string& owner, const std::string& tree,
                                            uint64_t checked_bytes);
  Status WriteFrames(const std::string& owner, const std::map<std::string, const std::string*>& frames);
  Status CheckRoom(const std::string& owner, uint64_t bytes, uint64_t slack);
  Status CheckDisk(uint64_t bytes, uint64_t left_free);
  [[nodiscard]] bool HasLessThan(uint64_t bytes) const;
  Status CollectOwner(const std::string& owner, const std::function<void()>& then = {});
  Status DeleteUnused();
  void NoteProgress();
  // Whether blobs have moved lately. With an `owner`, nodes must also keep some of that owner's.
  [[nodiscard]] bool IsMakingRoom(const std::string& owner) const;

  const Settings settings_;
  mutable FileStores stores_;
  mutable trees::BlobCache cache_;
  // A read may bring back a blob that was set aside, and remembers that it has checked one.
  mutable BlobFiles files_;
  mutable FileMover mover_;
  std::atomic<int> freezes_ = 0;
  std::atomic<uint64_t> collections_ = 0;
  // Held while what is set aside is deleted. Collections, which may have to bring some back, share it.
  std::shared_mutex deleting_;

  mutable std::mutex mutex_;
  mutable std::map<std::string, Collector> collectors_;
  // The owner of each CopySet that can be had.
  std::map<uint64_t, std::string> live_sets_;
  std::optional<Millis> progress_at_;
  // The store for which all blobs have been considered.
  std::optional<std::string> considered_for_;
};

}  // namespace muster::blobs

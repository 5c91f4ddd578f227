// Knows what one owner's blobs take up, and sets aside those that nothing needs. Thread-safe: the calls that
// only take note are quick, and do not wait for a collection.
#pragma once

#include <atomic>

#include "common/base/units.h"
#include "scheduler/blobs/blob_files.h"
#include "scheduler/blobs/blob_uses.h"

namespace muster::blobs {

// By referrer: the trees that it keeps alive.
using TreesByReferrer = std::map<uint64_t, std::vector<std::string>>;

class Collector {
 public:
  struct Surroundings {
    BlobFiles& files;
    // Returns what the store's records refer to. It is called only for a count from scratch.
    std::function<Result<TreesByReferrer>()> stored;
    // As in BlobUses::Disk.
    std::function<void(const std::string& name)> on_content;
    std::function<Millis()> now;
  };

  Collector(std::string owner, Surroundings around) : owner_(std::move(owner)), around_(std::move(around)) {}

  // These take note. Unless `is_stored`, no record has the referrer's trees.
  void Refer(uint64_t referrer, std::vector<std::string> trees, bool is_stored);
  void NoteWritten(const std::string& name, uint64_t bytes);
  // Keeps a tree that is being uploaded for an hour. Fails if there are too many, or their lists are too
  // long.
  Status PinUpload(const std::string& tree, uint64_t list_bytes);
  void EndUpload(const std::string& tree);
  // Keeps a tree until Release.
  void Hold(const std::string& tree);
  void Release(const std::string& tree);

  // Nullopt until the first count has ended.
  [[nodiscard]] std::optional<uint64_t> used_bytes() const;
  [[nodiscard]] bool is_counting() const { return counters_ > 0; }

  // Takes in what has been noted. The first count reads all of the owner's trees.
  Status Count();
  // Counts, moves what nothing needs to `place`, and returns how many blobs that were. `then` is called
  // before any other collection can begin.
  Result<size_t> Collect(const std::string& place, const std::function<void()>& then = {});
  // Counts, and calls `use` with the result.
  Status Inspect(const std::function<void(const BlobUses&)>& use);

 private:
  struct Pin {
    Millis until{};
    int holders = 0;
    uint64_t list_bytes = 0;
  };

  void DropExpiredPins();
  Status CountFromScratch();
  Status CountLocked();

  const std::string owner_;
  const Surroundings around_;

  // Guards the notes, below.
  mutable std::mutex mutex_;
  std::map<std::string, Pin> pins_;
  uint64_t pinned_list_bytes_ = 0;
  TreesByReferrer changed_;
  TreesByReferrer unstored_;
  std::vector<std::string> written_;
  uint64_t written_bytes_ = 0;
  std::optional<uint64_t> counted_bytes_;

  std::atomic<int> counters_ = 0;
  // Guards the count, below.
  std::mutex counting_;
  std::optional<BlobUses> uses_;
  // Files among the blobs that have no blob's name.
  std::vector<std::string> strays_;
};

}  // namespace muster::blobs

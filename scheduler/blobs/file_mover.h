// Moves the blobs of files into the file store: from the scheduler's disk, where all uploads arrive, and from
// earlier stores. Lists of files stay on the scheduler's disk, so that no save waits for the store.
// Thread-safe.
#pragma once

#include <deque>

#include "filetree/trees/blob_cache.h"
#include "scheduler/blobs/file_stores.h"

namespace muster::blobs {

class FileMover {
 public:
  // Small blobs, which are mostly code, also stay in `cache`, so that jobs start while the store is away.
  FileMover(BlobFiles& files, FileStores& stores, trees::BlobCache& cache)
      : files_(files), stores_(stores), cache_(cache) {}

  // Queues the blob, unless it is where it should be.
  void Consider(const std::string& owner, const std::string& name);
  // Moves some blobs, and returns how many it has looked at. Call it from one thread at a time.
  Result<size_t> MoveSome();
  // Deletes the objects whose stubs are gone.
  Status DeleteDoomed();

  [[nodiscard]] uint64_t waiting_bytes() const;
  // Why some blobs stay where they are for good. Empty if none does.
  [[nodiscard]] std::string loss() const;

 private:
  struct Move {
    std::string owner;
    std::string name;
    uint64_t bytes;
  };

  // Returns the stub that is to take the blob's place, if any.
  Result<std::optional<Stub>> Copy(const Move& move, const std::string& target);

  BlobFiles& files_;
  FileStores& stores_;
  trees::BlobCache& cache_;
  mutable std::mutex mutex_;
  std::deque<Move> queue_;
  uint64_t waiting_bytes_ = 0;
  std::string loss_;
};

}  // namespace muster::blobs

// The blobs on this node's disk. STATE_DIR/blobs is a cache. A blob that must stay has a second name,
// STATE_DIR/copies/SET/OWNER/NAME, for each set that it belongs to. The calls block, and are thread-safe.
#pragma once

#include <vector>

#include "filetree/trees/blob_cache.h"
#include "nodeagent/config/config.h"
#include "proto/peers.pb.h"

namespace muster::agent {

class HeldBlobs {
 public:
  explicit HeldBlobs(const Config& config);

  // The frame as it was stored, unchecked. Fails with kNotFound.
  [[nodiscard]] Result<std::string> Read(const std::string& owner, const std::string& name) const;
  // Also fails with kNotFound if the blob is damaged, which then leaves the cache.
  [[nodiscard]] Result<std::string> ReadChecked(const std::string& owner, const std::string& name) const;
  // Fails if that would leave too little room for jobs.
  Status Store(const std::string& owner, const std::string& name, std::string_view frame, bool syncs);

  // Returns the size of each frame. Fails with kNotFound if a blob is missing.
  Result<std::vector<uint32_t>> Keep(const pb::BlobOrder::Keep& order);
  Status Release(uint64_t set);
  [[nodiscard]] std::vector<uint64_t> Sets() const;

  // Deletes old blobs, and at least `wanted_bytes` of those that need not stay.
  void Trim(uint64_t wanted_bytes = 0) { evictable_bytes_ = cache_.Trim(wanted_bytes); }
  [[nodiscard]] uint64_t Room() const { return SpareBytes() + evictable_bytes_; }

 private:
  [[nodiscard]] uint64_t SpareBytes() const;

  const std::string sets_dir_;
  const uint64_t reserve_bytes_;
  trees::BlobCache cache_;
  std::atomic<uint64_t> evictable_bytes_ = 0;
  mutable std::mutex mutex_;
  std::vector<uint64_t> sets_;
};

}  // namespace muster::agent

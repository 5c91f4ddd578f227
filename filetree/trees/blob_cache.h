// Blobs as files DIR/OWNER/NAME, of which the least recently used are deleted. A file that has a second name
// elsewhere stays. Thread-safe.
#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "common/base/result.h"

namespace muster::trees {

class BlobCache {
 public:
  BlobCache(std::string dir, uint64_t limit_bytes) : dir_(std::move(dir)), limit_bytes_(limit_bytes) {}

  // `owner` must be a user's name or "@PROJECT", and `name` a blob's.
  [[nodiscard]] std::string PathOf(const std::string& owner, const std::string& name) const;
  // The frame as it was stored, unchecked.
  [[nodiscard]] Result<std::string> Read(const std::string& owner, const std::string& name) const;
  // With `syncs`, the content is on disk when this returns, but not yet its name.
  Status Write(const std::string& owner, const std::string& name, std::string_view frame, bool syncs = false);
  void Erase(const std::string& owner, const std::string& name) const;
  // Deletes what has not been used for a day, what is over the limit, and at least `wanted_bytes`. Returns
  // the size of what it could still delete.
  uint64_t Trim(uint64_t wanted_bytes = 0);

 private:
  const std::string dir_;
  const uint64_t limit_bytes_;
  std::atomic<uint64_t> written_since_trim_ = 0;
  std::mutex trimming_;
};

}  // namespace muster::trees

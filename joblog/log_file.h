// Reads files of log frames (see log_frames.h), and cuts them down to a quota by punching holes.
#pragma once

#include <string>

#include "common/base/result.h"

namespace muster {

struct FrameRun {
  // The file offset of `frames`. It is later than the requested offset if the read skipped a hole, or
  // damage.
  uint64_t offset = 0;
  // Whole frames, all from one segment. Empty if the file has no further whole frame.
  std::string frames = {};
  // The file has more bytes than this read covered.
  bool more = false;
  // What was skipped is damaged, and was not cut out for the quota.
  bool skipped_damage = false;
};

// Reads at most `limit` bytes of whole frames from `offset` on. `limit` must be at least kMaxFrameBytes.
Result<FrameRun> ReadFrames(int fd, uint64_t offset, size_t limit);
// Call this after the file has grown from `before` to `size` bytes. Punches out the middle of the file, in
// whole segments, so that about `quota` / 2 bytes remain at each end. A quota of 0 means no limit.
Status EnforceQuota(int fd, uint64_t before, uint64_t size, uint64_t quota);

}  // namespace muster

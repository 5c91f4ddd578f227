// Files of log frames, and the holes that a quota leaves in them.
#pragma once

#include <string>

#include "common/base/result.h"

namespace muster {

struct FrameRun {
  // Where it starts: past a hole, if there was one where the read began.
  uint64_t offset = 0;
  // Whole frames of one segment. Empty at the end of the file, or of what is whole in it.
  std::string frames = {};
  // The file goes on after them.
  bool more = false;
};

// `limit` is at least kMaxFrameBytes.
Result<FrameRun> ReadFrames(int fd, uint64_t offset, size_t limit);
// Keeps the first and the last half of `quota` bytes, in whole segments, of a file that has just grown from
// `before` to `size`. A quota of 0 is none.
Status EnforceQuota(int fd, uint64_t before, uint64_t size, uint64_t quota);

}  // namespace muster

#include "joblog/log_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "common/os/files.h"
#include "joblog/log_frames.h"

namespace muster {

Result<FrameRun> ReadFrames(int fd, uint64_t offset, size_t limit) {
  MUSTER_ASSIGN(const uint64_t size, FileSize(fd));
  for (uint64_t at = offset; at < size;) {
    const uint64_t segment_end = (at / kSegmentBytes + 1) * kSegmentBytes;
    MUSTER_ASSIGN(std::string bytes,
                  ReadAt(fd, at, std::min({uint64_t{limit}, segment_end - at, size - at})));
    const size_t read = bytes.size();
    bytes.resize(WholeFrames(bytes).size());
    if (!bytes.empty()) return FrameRun{at, std::move(bytes), at + read < size};
    const off_t data = lseek(fd, static_cast<off_t>(segment_end), SEEK_DATA);
    if (data < 0) break;
    at = static_cast<uint64_t>(data) / kSegmentBytes * kSegmentBytes;
  }
  return FrameRun{offset};
}

Status EnforceQuota(int fd, uint64_t before, uint64_t size, uint64_t quota) {
  const uint64_t half = std::max<uint64_t>(quota / kSegmentBytes / 2, 1);
  const uint64_t segments = size / kSegmentBytes;
  if (quota == 0 || segments == before / kSegmentBytes || segments <= 2 * half) return {};
  const int cut =
      fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(half * kSegmentBytes),
                static_cast<off_t>((segments - 2 * half) * kSegmentBytes));
  if (cut != 0) return SystemError("cannot cut a log down to its quota");
  return {};
}

}  // namespace muster

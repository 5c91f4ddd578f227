#include "joblog/log_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "common/os/files.h"
#include "joblog/log_frames.h"

namespace muster {

namespace {

// Where the first intact frame after the start of `bytes` begins, or else the size of `bytes`. A frame
// without a checksum counts only if another frame, or the end, follows it.
size_t FindFrame(std::string_view bytes) {
  size_t at = 1;
  for (; at < bytes.size(); ++at) {
    const auto frame = FirstFrame(bytes.substr(at));
    if (!frame || WholeFrames(bytes.substr(at, frame->encoded_size())).empty()) continue;
    const std::string_view rest = bytes.substr(at + frame->encoded_size());
    if (bytes[at] != 1 || rest.empty() || FirstFrame(rest)) break;
  }
  return at;
}

// Whether the first frame of `bytes` has ended after all, so that only the size in its header is wrong.
bool HasWholeTrailer(std::string_view bytes) {
  const size_t end = FindFrame(bytes);
  uint32_t size = 0;
  if (end > kFrameOverhead) std::memcpy(&size, bytes.data() + end - kFrameTrailerBytes, sizeof(size));
  return size + kFrameOverhead == end && size > 0;
}

}  // namespace

Result<FrameRun> ReadFrames(int fd, uint64_t offset, size_t limit) {
  MUSTER_ASSIGN(const uint64_t size, FileSize(fd));
  bool skipped_damage = false;
  for (uint64_t at = offset; at < size;) {
    const uint64_t segment_end = (at / kSegmentBytes + 1) * kSegmentBytes;
    const uint64_t left = std::min(segment_end, size) - at;
    MUSTER_ASSIGN(std::string bytes, ReadAt(fd, at, std::min<uint64_t>(limit, left)));
    const size_t read = bytes.size();
    if (const size_t whole = WholeFrames(bytes).size(); whole > 0) {
      bytes.resize(whole);
      return FrameRun{at, std::move(bytes), at + read < size, skipped_damage};
    }
    MUSTER_ASSIGN(bytes, ReadAt(fd, at, left));
    // Output that looks like frames must not be taken for them.
    if (segment_end > size && IsUnfinishedFrame(bytes) && !HasWholeTrailer(bytes)) break;
    const bool is_blank = bytes.find_first_not_of('\0') == std::string::npos;
    // The quota never cuts the first segment.
    skipped_damage |= !is_blank || at < kSegmentBytes;
    if (const size_t next = is_blank ? left : FindFrame(bytes); next < bytes.size()) {
      at += next;
      continue;
    }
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

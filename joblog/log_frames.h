// The format of a process's output, the same in a node's spool and in the scheduler's files.
// A file is a run of frames, each little-endian:
//   u8 version (2), u8 32 * LogChannel + padding, u16 size - 1, u32 checksum, i64 microseconds since 1970,
//   `size` bytes of output, `padding` zero bytes, and u32 size + padding so that the file can be read
//   backwards. The checksum covers the four bytes before it, the time and the output.
// A frame of version 1 has no checksum. It begins with u8 version, u8 LogChannel, u16 padding and u32 size.
// No frame crosses a multiple of kSegmentBytes. So what is over a quota can be cut out as a hole in the
// file, and a reader that meets the hole finds a frame again at the next segment that has data.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace muster {

inline constexpr size_t kFrameHeaderBytes = 16;
inline constexpr size_t kFrameTrailerBytes = 4;
inline constexpr size_t kMaxFrameData = size_t{64} << 10;
inline constexpr size_t kFrameOverhead = kFrameHeaderBytes + kFrameTrailerBytes;
inline constexpr size_t kMaxFrameBytes = kMaxFrameData + 2 * kFrameOverhead;
inline constexpr uint64_t kSegmentBytes = uint64_t{1} << 20;

enum class LogChannel : uint8_t {
  kOutput,
  kError,  // A stderr that is kept apart.
  // The next two are no part of what people see as the log.
  kMetricsFile,
  kFindings,  // What the supervisor has found out by itself. See joblog/findings.h.
};
inline constexpr size_t kLogChannels = 4;
inline bool IsShown(LogChannel channel) {
  return channel == LogChannel::kOutput || channel == LogChannel::kError;
}

struct LogFrame {
  int64_t micros = 0;
  std::string_view data;
  size_t padding = 0;
  LogChannel channel = LogChannel::kOutput;

  [[nodiscard]] size_t encoded_size() const { return kFrameOverhead + data.size() + padding; }
};

// Appends frames for `data` to `out`, which will be written at `offset` of the file.
void AppendFrames(int64_t micros, std::string_view data, uint64_t offset, std::string& out,
                  LogChannel channel = LogChannel::kOutput);
// FirstFrame and LastFrame return the frame at the start or the end of `bytes`, if it is whole. They do not
// look at its checksum. The frame's `data` points into `bytes`.
std::optional<LogFrame> FirstFrame(std::string_view bytes);
std::optional<LogFrame> LastFrame(std::string_view bytes);
// The longest prefix of `bytes` that consists of whole frames with the right checksums.
std::string_view WholeFrames(std::string_view bytes);
// Whether `bytes` are the beginning of a frame whose end is missing, as it is while the frame is written.
bool IsUnfinishedFrame(std::string_view bytes);

}  // namespace muster

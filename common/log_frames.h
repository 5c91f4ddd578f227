// The format of a process's output, the same in a node's spool and in the scheduler's files.
// A file is a run of frames, each little-endian:
//   u8 version (1), u8 channel (0: stdout and stderr together), u16 zero, u32 size, i64 microseconds
//   since 1970, `size` bytes of output, u32 size again so that the file can be read backwards.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace muster {

inline constexpr size_t kFrameHeaderBytes = 16;
inline constexpr size_t kFrameTrailerBytes = 4;
inline constexpr size_t kMaxFrameData = size_t{64} << 10;
inline constexpr size_t kMaxFrameBytes = kFrameHeaderBytes + kMaxFrameData + kFrameTrailerBytes;

struct LogFrame {
  int64_t micros = 0;
  std::string_view data;

  [[nodiscard]] size_t encoded_size() const { return kFrameHeaderBytes + data.size() + kFrameTrailerBytes; }
};

// `frame.data` holds 1 to kMaxFrameData bytes.
void AppendFrame(const LogFrame& frame, std::string& out);
// The frame that starts or ends `bytes`, if it is whole and valid. It points into `bytes`.
std::optional<LogFrame> FirstFrame(std::string_view bytes);
std::optional<LogFrame> LastFrame(std::string_view bytes);
// The longest start of `bytes` that consists of whole frames.
std::string_view WholeFrames(std::string_view bytes);

}  // namespace muster

#include "common/log_frames.h"

#include <bit>
#include <cstring>

#include "common/result.h"

namespace muster {
namespace {

static_assert(std::endian::native == std::endian::little);

// Version, channel and padding, read as one number.
constexpr uint32_t kFrameTag = 1;

template <typename T>
void Put(T value, std::string& out) {
  out.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

template <typename T>
T Get(std::string_view bytes, size_t offset) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof(value));
  return value;
}

}  // namespace

void AppendFrame(const LogFrame& frame, std::string& out) {
  MUSTER_CHECK(!frame.data.empty() && frame.data.size() <= kMaxFrameData);
  const auto size = static_cast<uint32_t>(frame.data.size());
  Put(kFrameTag, out);
  Put(size, out);
  Put(frame.micros, out);
  out += frame.data;
  Put(size, out);
}

std::optional<LogFrame> FirstFrame(std::string_view bytes) {
  if (bytes.size() < kFrameHeaderBytes || Get<uint32_t>(bytes, 0) != kFrameTag) return std::nullopt;
  const auto size = Get<uint32_t>(bytes, 4);
  if (size == 0 || size > kMaxFrameData || bytes.size() < kFrameHeaderBytes + size + kFrameTrailerBytes ||
      Get<uint32_t>(bytes, kFrameHeaderBytes + size) != size) {
    return std::nullopt;
  }
  return LogFrame{Get<int64_t>(bytes, 8), bytes.substr(kFrameHeaderBytes, size)};
}

std::optional<LogFrame> LastFrame(std::string_view bytes) {
  if (bytes.size() < kFrameTrailerBytes) return std::nullopt;
  const size_t size =
      kFrameHeaderBytes + Get<uint32_t>(bytes, bytes.size() - kFrameTrailerBytes) + kFrameTrailerBytes;
  if (size > bytes.size()) return std::nullopt;
  const auto frame = FirstFrame(bytes.substr(bytes.size() - size));
  return frame && frame->encoded_size() == size ? frame : std::nullopt;
}

std::string_view WholeFrames(std::string_view bytes) {
  size_t size = 0;
  while (const auto frame = FirstFrame(bytes.substr(size))) size += frame->encoded_size();
  return bytes.substr(0, size);
}

}  // namespace muster

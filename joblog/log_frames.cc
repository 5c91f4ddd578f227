#include "joblog/log_frames.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace muster {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint8_t kFrameVersion = 1;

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

void AppendFrames(int64_t micros, std::string_view data, uint64_t offset, std::string& out,
                  LogChannel channel) {
  while (!data.empty()) {
    const size_t room = kSegmentBytes - (offset + out.size()) % kSegmentBytes - kFrameOverhead;
    const size_t size = std::min({data.size(), room, kMaxFrameData});
    // What would be left of the segment is too small for another frame.
    const size_t padding = room - size <= kFrameOverhead ? room - size : 0;
    Put(kFrameVersion, out);
    Put(channel, out);
    Put(static_cast<uint16_t>(padding), out);
    Put(static_cast<uint32_t>(size), out);
    Put(micros, out);
    out.append(data.substr(0, size)).append(padding, '\0');
    Put(static_cast<uint32_t>(size + padding), out);
    data.remove_prefix(size);
  }
}

std::optional<LogFrame> FirstFrame(std::string_view bytes) {
  if (bytes.size() < kFrameHeaderBytes || Get<uint8_t>(bytes, 0) != kFrameVersion ||
      Get<uint8_t>(bytes, 1) >= kLogChannels)
    return std::nullopt;
  const size_t padding = Get<uint16_t>(bytes, 2);
  const size_t size = Get<uint32_t>(bytes, 4);
  if (size == 0 || size > kMaxFrameData || padding > kFrameOverhead ||
      bytes.size() < kFrameOverhead + size + padding ||
      Get<uint32_t>(bytes, kFrameHeaderBytes + size + padding) != size + padding) {
    return std::nullopt;
  }
  return LogFrame{Get<int64_t>(bytes, 8), bytes.substr(kFrameHeaderBytes, size), padding,
                  Get<LogChannel>(bytes, 1)};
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

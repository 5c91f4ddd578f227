#include "joblog/log_frames.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "common/os/checksum.h"

namespace muster {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint8_t kFrameVersion = 2;
constexpr int kPaddingBits = 5;
constexpr size_t kChecksumAt = 4;
constexpr size_t kTimeAt = 8;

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

struct Header {
  uint8_t channel;
  size_t padding;
  size_t size;
};

std::optional<Header> HeaderOf(std::string_view bytes) {
  if (bytes.size() < kFrameHeaderBytes) return std::nullopt;
  const auto version = Get<uint8_t>(bytes, 0);
  const auto second = Get<uint8_t>(bytes, 1);
  const Header header = version == 1 ? Header{second, Get<uint16_t>(bytes, 2), Get<uint32_t>(bytes, 4)}
                                     : Header{static_cast<uint8_t>(second >> kPaddingBits),
                                              second % (1U << kPaddingBits), Get<uint16_t>(bytes, 2) + 1U};
  const bool is_valid = (version == 1 || version == kFrameVersion) && header.channel < kLogChannels &&
                        header.size > 0 && header.size <= kMaxFrameData && header.padding <= kFrameOverhead;
  return is_valid ? std::optional(header) : std::nullopt;
}

// `frame` has `size` bytes of output.
uint32_t ChecksumOf(std::string_view frame, size_t size) {
  return Checksum(frame.substr(kTimeAt, sizeof(int64_t) + size), Checksum(frame.substr(0, kChecksumAt)));
}

}  // namespace

void AppendFrames(int64_t micros, std::string_view data, uint64_t offset, std::string& out,
                  LogChannel channel) {
  while (!data.empty()) {
    const size_t room = kSegmentBytes - (offset + out.size()) % kSegmentBytes - kFrameOverhead;
    const size_t size = std::min({data.size(), room, kMaxFrameData});
    // What would be left of the segment is too small for another frame.
    const size_t padding = room - size <= kFrameOverhead ? room - size : 0;
    const size_t start = out.size();
    Put(kFrameVersion, out);
    Put(static_cast<uint8_t>(static_cast<size_t>(channel) << kPaddingBits | padding), out);
    Put(static_cast<uint16_t>(size - 1), out);
    Put(uint32_t{0}, out);
    Put(micros, out);
    out.append(data.substr(0, size)).append(padding, '\0');
    Put(static_cast<uint32_t>(size + padding), out);
    const uint32_t checksum = ChecksumOf(std::string_view(out).substr(start), size);
    std::memcpy(&out[start + kChecksumAt], &checksum, sizeof(checksum));
    data.remove_prefix(size);
  }
}

std::optional<LogFrame> FirstFrame(std::string_view bytes) {
  const auto header = HeaderOf(bytes);
  if (!header) return std::nullopt;
  const auto [channel, padding, size] = *header;
  if (bytes.size() < kFrameOverhead + size + padding ||
      Get<uint32_t>(bytes, kFrameHeaderBytes + size + padding) != size + padding) {
    return std::nullopt;
  }
  return LogFrame{Get<int64_t>(bytes, kTimeAt), bytes.substr(kFrameHeaderBytes, size), padding,
                  static_cast<LogChannel>(channel)};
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
  while (const auto frame = FirstFrame(bytes.substr(size))) {
    const std::string_view rest = bytes.substr(size);
    if (rest[0] != 1 && Get<uint32_t>(rest, kChecksumAt) != ChecksumOf(rest, frame->data.size())) break;
    size += frame->encoded_size();
  }
  return bytes.substr(0, size);
}

bool IsUnfinishedFrame(std::string_view bytes) {
  const auto header = HeaderOf(bytes);
  return bytes.size() < (header ? kFrameOverhead + header->size + header->padding : kFrameHeaderBytes);
}

}  // namespace muster

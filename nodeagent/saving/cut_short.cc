#include "nodeagent/saving/cut_short.h"

#include <fcntl.h>

#include <charconv>
#include <ranges>

namespace muster::saving {
namespace {

constexpr size_t kStartBytes = 8;

bool IsZipCutShort(int fd, uint64_t size) {
  constexpr uint64_t kLongestEnding = (64 << 10) + 22;
  const auto ending = ReadAt(fd, size - std::min(size, kLongestEnding), kLongestEnding);
  return ending.ok() && ending->find("PK\5\6") == std::string::npos;
}

uint64_t LittleEndian(std::string_view bytes) {
  uint64_t value = 0;
  for (const char byte : bytes | std::views::reverse) value = (value << 8) | static_cast<unsigned char>(byte);
  return value;
}

// After its first two bytes, a pickle has frames, and large strings between them. Each has an opcode and its
// length. The pickle ends with a ".", and a program may put anything behind that.
bool IsPickleCutShort(int fd, uint64_t size) {
  constexpr char kFrame = '\x95';
  constexpr uint64_t kLongestFrame = uint64_t{1} << 20;
  constexpr std::string_view kWithShortLength = "BX";
  constexpr std::string_view kWithLongLength = "\x95\x8d\x8e\x96";
  // So few opcodes, such as the one that memoizes a large string, get no frame of their own.
  constexpr size_t kMostUnframed = 3;
  if (const auto last = ReadAt(fd, size - 1, 1); !last.ok() || *last == ".") return false;
  for (uint64_t at = 2, unframed = 0; at < size;) {
    const auto head = ReadAt(fd, at, 1 + sizeof(uint64_t));
    if (!head.ok() || head->empty() || head->front() == '.') return false;
    const size_t length_bytes =
        kWithLongLength.find(head->front()) != std::string_view::npos    ? sizeof(uint64_t)
        : kWithShortLength.find(head->front()) != std::string_view::npos ? sizeof(uint32_t)
                                                                         : 0;
    unframed = length_bytes == 0 ? unframed + 1 : 0;
    if (unframed > kMostUnframed) return false;
    const uint64_t length = LittleEndian(std::string_view(*head).substr(1, length_bytes));
    if (length > size) return true;
    at += 1 + length_bytes + length;
    if (head->front() != kFrame) continue;
    // A "." at the end of a frame may be data, if another frame follows.
    const auto seam = ReadAt(fd, at - 1, 2 + sizeof(uint64_t));
    const bool goes_on = seam.ok() && seam->size() > 1 && (*seam)[1] == kFrame &&
                         LittleEndian(seam->substr(2)) < kLongestFrame;
    if (seam.ok() && seam->starts_with('.') && !goes_on) return false;
  }
  return true;
}

// The file has the header's length in 8 bytes, the header in JSON, and the tensors. The header gives each
// tensor's place as "data_offsets":[BEGIN,END].
bool IsSafetensorsCutShort(int fd, uint64_t size, std::string_view start) {
  constexpr uint64_t kLongestHeader = 100'000'000;
  constexpr std::string_view kKey = "\"data_offsets\":[";
  const uint64_t header_bytes = LittleEndian(start);
  if (header_bytes > kLongestHeader) return false;
  if (size < kStartBytes + header_bytes) return true;
  const auto header = ReadAt(fd, kStartBytes, header_bytes);
  if (!header.ok()) return false;
  for (size_t at = header->find(kKey); at != std::string::npos; at = header->find(kKey, at)) {
    at = header->find(',', at);
    if (at == std::string::npos) return false;
    uint64_t end = 0;
    std::from_chars(header->data() + at + 1, header->data() + header->size(), end);
    if (end > size - kStartBytes - header_bytes) return true;
  }
  return false;
}

}  // namespace

bool IsCutShort(const Tracker& tracker, const std::string& path) {
  const auto status = tracker.IsCheckpoint(path) ? tracker.Stat(path) : std::nullopt;
  if (!status || !S_ISREG(status->st_mode)) return false;
  const auto size = static_cast<uint64_t>(status->st_size);
  const pb::TrackedFile* known = tracker.Known(path);
  if (size == 0) return known != nullptr && known->is_stored() && known->size() > 0;
  const auto file = Open(tracker.PathOf(path), O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  const auto start = file.ok() ? ReadAt(file->get(), 0, kStartBytes) : file.error();
  if (!start.ok()) return false;
  // A text file of that name, such as a pointer of Git LFS, gives a length beyond all headers.
  if (path.ends_with(".safetensors"))
    return size >= kStartBytes && IsSafetensorsCutShort(file->get(), size, *start);
  if (start->starts_with("PK\3\4")) return IsZipCutShort(file->get(), size);
  // Only protocols 4 and 5 have frames.
  return (start->starts_with("\x80\x04") || start->starts_with("\x80\x05")) &&
         (path.ends_with(".pkl") || path.ends_with(".pickle")) && IsPickleCutShort(file->get(), size);
}

}  // namespace muster::saving

#include "common/os/checksum.h"

#include <zlib.h>

#include "common/base/format.h"

namespace muster {
namespace {

constexpr std::string_view kMark = "muster 2\n";
constexpr size_t kChecksumDigits = 8;

}  // namespace

uint32_t Checksum(std::string_view bytes, uint32_t so_far) {
  return static_cast<uint32_t>(crc32_z(so_far, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

std::string WithChecksum(std::string_view content) {
  return Format("{}{}{:08x}", kMark, content, Checksum(content));
}

std::optional<std::string_view> CheckedContent(std::string_view bytes) {
  if (bytes.size() < kMark.size() + kChecksumDigits || !bytes.starts_with(kMark)) return std::nullopt;
  const std::string_view content = bytes.substr(kMark.size(), bytes.size() - kMark.size() - kChecksumDigits);
  return bytes.ends_with(Format("{:08x}", Checksum(content))) ? std::optional(content) : std::nullopt;
}

std::optional<std::string_view> CheckedMessage(std::string_view bytes) {
  constexpr char kTagOfFirstField = 8;
  return bytes.starts_with(kTagOfFirstField) ? bytes : CheckedContent(bytes);
}

}  // namespace muster

// CRC-32 checksums, by which damage to a stored file shows.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace muster {

// `so_far` is the checksum of the bytes before these.
uint32_t Checksum(std::string_view bytes, uint32_t so_far = 0);

// `content` between a mark and its checksum.
std::string WithChecksum(std::string_view content);
// The content that was passed to WithChecksum. Nullopt if `bytes` are damaged.
std::optional<std::string_view> CheckedContent(std::string_view bytes);
// Like CheckedContent, but also takes a protobuf message from before such files had checksums. Its first
// field must be the format's version.
std::optional<std::string_view> CheckedMessage(std::string_view bytes);

}  // namespace muster

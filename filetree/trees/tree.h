// Blobs and trees, as proto/files.proto defines them.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "common/base/result.h"
#include "proto/files.pb.h"

namespace muster::trees {

inline constexpr uint32_t kFormatVersion = 1;
inline constexpr size_t kBlobBytes = size_t{2} << 20;
inline constexpr int kMaxEntries = 200'000;
inline constexpr size_t kMaxDepth = 100;
// In one request.
inline constexpr int kMaxBatchBlobs = 1000;
inline constexpr size_t kMaxBatchContent = size_t{64} << 20;

// By path.
using Entries = std::map<std::string, pb::FileEntry>;
// Told how many bytes are done, and of how many.
using Meter = std::function<void(uint64_t, uint64_t)>;

std::string NameOf(std::string_view content);
// Of a full blob of zeros, as a hole in a file gives.
const std::string& NameOfZeros();
bool IsBlobName(std::string_view text);
std::string Compress(std::string_view content);
// Refuses more than kBlobBytes.
Result<std::string> Decompress(std::string_view frame);
// The same, and the content must have that name.
Result<std::string> Decompress(std::string_view frame, const std::string& name);

// It stays below the directory that it is relative to.
Status CheckPath(std::string_view path);
uint64_t TotalBytes(const Entries& entries);
// Of the file's blob at `index`.
uint64_t BlobSize(const pb::FileEntry& file, int index);

// Whether that blob is known to have only zeros.
bool IsHole(const pb::FileEntry& file, int index);

struct Encoded {
  std::string name;
  // Contents by name, the root among them.
  std::map<std::string, std::string> blobs;
};

Result<Encoded> Encode(const Entries& entries);
// `fetch` gives a blob's content. No path that comes out leads outside, or through a file or a link.
Result<Entries> Decode(const std::string& name,
                       const std::function<Result<std::string>(const std::string&)>& fetch);

// Puts one change into `entries`, in place of whatever is in its way.
void Apply(const pb::FileEntry& change, Entries& entries);

}  // namespace muster::trees

// Encodes, decodes and checks blobs and trees, as proto/files.proto defines them. A blob is a piece of
// content that is named by its hash; a tree is a directory listing that is stored in blobs.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "common/base/result.h"
#include "proto/files.pb.h"

namespace muster::trees {

inline constexpr uint32_t kFormatVersion = 1;
// The largest blob. Files are cut into blobs of this size.
inline constexpr size_t kBlobBytes = size_t{2} << 20;
inline constexpr int kMaxEntries = 200'000;
// Of a tree's list of files: its size, and the number of its parts if it is split.
inline constexpr size_t kMaxListBytes = size_t{64} << 20;
inline constexpr size_t kMaxParts = 4096;
inline constexpr size_t kMaxDepth = 100;
// The most blobs, and the most uncompressed bytes, in one request.
inline constexpr int kMaxBatchBlobs = 1000;
inline constexpr size_t kMaxBatchContent = size_t{64} << 20;

// A tree's entries, by relative path.
using Entries = std::map<std::string, pb::FileEntry>;
// A progress callback, with the bytes done and the total bytes.
using Meter = std::function<void(uint64_t, uint64_t)>;

// The name of a blob: the SHA-256 of its content, in hexadecimal.
std::string NameOf(std::string_view content);
// The name of a blob of kBlobBytes zeros, such as a hole in a file gives.
const std::string& NameOfZeros();
bool IsBlobName(std::string_view text);
// Makes a zstd frame. Content that would hardly shrink goes in as it is.
std::string Compress(std::string_view content);
// Fails unless `frame` is a zstd frame with at most kBlobBytes of content.
Result<std::string> Decompress(std::string_view frame);
// Also fails unless the content hashes to `name`.
Result<std::string> Decompress(std::string_view frame, const std::string& name);

// Fails unless `path` is relative, has no empty, "." or ".." part, and is within kMaxDepth and PATH_MAX.
Status CheckPath(std::string_view path);
uint64_t TotalBytes(const Entries& entries);
// The uncompressed size in bytes of the file's blob at `index`.
uint64_t BlobSize(const pb::FileEntry& file, int index);

// Whether the file's blob at `index` is known to hold only zeros.
bool IsHole(const pb::FileEntry& file, int index);

// By a blob's name: one of the files that have it, and its index there. It points into the entries.
using BlobPlaces = std::map<std::string_view, std::pair<const pb::FileEntry*, int>>;
BlobPlaces PlacesOfBlobs(const Entries& entries);

struct Encoded {
  // The tree's name, which is the name of its root blob.
  std::string name;
  // The content of the blobs that encode the tree, root included, by name.
  std::map<std::string, std::string> blobs;
};

// Fails with kTooLarge if there are too many entries for one tree.
Result<Encoded> Encode(const Entries& entries);
Error TooManyEntries();
// Returns a blob's content.
using FetchBlob = std::function<Result<std::string>(const std::string& name)>;
// Reads the tree `name`. Refuses a tree in which a path leads outside the directory, or through a file or a
// link.
Result<Entries> Decode(const std::string& name, const FetchBlob& fetch);
// The two steps of Decode. `bytes` are all the parts of the tree `name` or, if it is split, any one of them.
Result<pb::TreeRoot> DecodeRoot(const std::string& name, const FetchBlob& fetch);
Result<Entries> DecodeEntries(const std::string& name, std::string_view bytes);

// Applies one addition, replacement or removal to `entries`, and erases the entries that are in its way.
void Apply(const pb::FileEntry& change, Entries& entries);

}  // namespace muster::trees

#include "filetree/trees/tree.h"

#include <google/protobuf/wire_format_lite.h>
#include <zstd.h>

#include <algorithm>
#include <climits>
#include <memory>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/net/pki.h"

namespace muster::trees {
namespace {

using Kind = pb::FileEntry;

constexpr size_t kMaxReplicaBytes = 100;

Error Malformed(const std::string& name) {
  return Invalid(Quoted(name) + " is not a tree of a format that this release reads");
}

// Those that are no directories.
std::vector<std::string> ObstaclesTo(const std::string& path, const Entries& entries) {
  std::vector<std::string> obstacles;
  for (size_t slash = path.find('/'); slash != std::string::npos; slash = path.find('/', slash + 1)) {
    const auto parent = entries.find(path.substr(0, slash));
    if (parent != entries.end() && parent->second.kind() != Kind::DIRECTORY) {
      obstacles.push_back(parent->first);
    }
  }
  return obstacles;
}

// A context is kept, since making one asks the CPU for its features, which is slow in a virtual machine.
std::string CompressAll(std::string_view content) {
  thread_local const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(),
                                                                                  ZSTD_freeCCtx);
  std::string frame(ZSTD_compressBound(content.size()), '\0');
  const size_t size =
      ZSTD_compressCCtx(context.get(), frame.data(), frame.size(), content.data(), content.size(), 1);
  MUSTER_CHECK(ZSTD_isError(size) == 0);
  frame.resize(size);
  return frame;
}

// A zstd frame of raw blocks, as RFC 8878 defines them. The library has no call that only stores.
std::string StoreAsFrame(std::string_view content) {
  constexpr char kOneSegmentWithSize = '\xA0';
  std::string frame;
  frame.reserve(content.size() + content.size() / 1024);
  const auto append = [&](size_t number, int bytes) {
    for (int byte = 0; byte < bytes; ++byte) frame += static_cast<char>(number >> (8 * byte));
  };
  append(ZSTD_MAGICNUMBER, 4);
  frame += kOneSegmentWithSize;
  append(content.size(), 4);
  for (size_t at = 0; at < content.size(); at += ZSTD_BLOCKSIZE_MAX) {
    const std::string_view block = content.substr(at, ZSTD_BLOCKSIZE_MAX);
    append(block.size() << 3 | (at + block.size() == content.size() ? 1 : 0), 3);
    frame += block;
  }
  return frame;
}

// Parsed, a field of two bytes takes some fifty.
bool IsModest(const std::string& item) {
  constexpr int kBlobFieldBytes = 66;
  int others = 8 * PATH_MAX;
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(item.data()),
                                               static_cast<int>(item.size()));
  for (int start = 0; std::cmp_less(start, item.size()) && others >= 0; start = input.CurrentPosition()) {
    const uint32_t tag = input.ReadTag();
    if (!google::protobuf::internal::WireFormatLite::SkipField(&input, tag)) return false;
    const int size = input.CurrentPosition() - start;
    if (tag >> 3 != pb::FileEntry::kBlobsFieldNumber || size != kBlobFieldBytes) others -= size;
  }
  return others >= 0;
}

Status CheckEntry(const pb::FileEntry& entry, const Entries& earlier) {
  MUSTER_TRY(CheckPath(entry.path()));
  const uint64_t blobs = entry.size() / kBlobBytes + (entry.size() % kBlobBytes == 0 ? 0 : 1);
  if (entry.kind() < Kind::FILE || entry.kind() > Kind::REMOVED ||
      (std::cmp_not_equal(entry.blobs_size(), blobs) && !(entry.has_kept() && entry.blobs().empty())) ||
      (!entry.list().empty() && !IsBlobName(entry.list())) || entry.replica().size() > kMaxReplicaBytes ||
      entry.replica().find('/') != std::string::npos || !pb::Area::Value_IsValid(entry.leads_to().area()) ||
      (!entry.own_path().empty() && !CheckPath(entry.own_path()).ok()) ||
      !std::ranges::all_of(entry.blobs(), IsBlobName) ||
      (!earlier.empty() && earlier.rbegin()->first >= entry.path())) {
    return Invalid("the tree's entry for " + Quoted(entry.path()) + " is malformed or out of order");
  }
  const auto goes_too = [&](const std::string& above) {
    return entry.kind() == Kind::REMOVED && earlier.at(above).kind() == Kind::REMOVED;
  };
  if (std::ranges::all_of(ObstaclesTo(entry.path(), earlier), goes_too)) return {};
  return Invalid(Quoted(entry.path()) + " leads through a link or a file");
}

}  // namespace

Error TooManyEntries() {
  return {ErrorCode::kTooLarge,
          Format("there are over {} files, or over 64 MiB of their names and hashes", kMaxEntries),
          "pack small files into an archive"};
}

std::string NameOf(std::string_view content) { return net::Sha256(content); }

const std::string& NameOfZeros() {
  static const std::string name = NameOf(std::string(kBlobBytes, '\0'));
  return name;
}

bool IsBlobName(std::string_view text) {
  return text.size() == 64 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string Compress(std::string_view content) {
  constexpr size_t kSampleBytes = size_t{8} << 10;
  constexpr size_t kSamples = 8;
  if (content.size() < 4 * kSamples * kSampleBytes) return CompressAll(content);
  std::string sample;
  for (size_t index = 0; index < kSamples; ++index)
    sample += content.substr(index * (content.size() - kSampleBytes) / (kSamples - 1), kSampleBytes);
  // Weights shrink by under a tenth, which takes longer than sending that tenth.
  return CompressAll(sample).size() < sample.size() / 8 * 7 ? CompressAll(content) : StoreAsFrame(content);
}

Result<std::string> Decompress(std::string_view frame) {
  thread_local const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(),
                                                                                  ZSTD_freeDCtx);
  const uint64_t stated = ZSTD_getFrameContentSize(frame.data(), frame.size());
  std::string content(stated <= kBlobBytes ? stated : kBlobBytes, '\0');
  const size_t size =
      ZSTD_decompressDCtx(context.get(), content.data(), content.size(), frame.data(), frame.size());
  if (frame.empty() || ZSTD_isError(size) != 0) return Invalid("a blob is not a zstd frame of at most 2 MiB");
  content.resize(size);
  return content;
}

Result<std::string> Decompress(std::string_view frame, const std::string& name) {
  auto content = Decompress(frame);
  if (content.ok() && NameOf(*content) == name) return content;
  return Error{ErrorCode::kFailed, "the blob " + name + " is damaged", "check the scheduler's disk"};
}

Status CheckPath(std::string_view path) {
  const auto parts = Split(path, '/');
  if (parts.size() > kMaxDepth || path.size() >= PATH_MAX) {
    return Invalid(
        Format("{} is over {} levels deep or {} bytes long", Quoted(path), kMaxDepth, PATH_MAX - 1));
  }
  const auto is_unsafe = [](std::string_view part) {
    return part.empty() || part == "." || part == ".." || part.find('\0') != std::string_view::npos;
  };
  if (std::ranges::any_of(parts, is_unsafe)) {
    return Invalid(Quoted(path) + " is not a path below its directory");
  }
  return {};
}

uint64_t TotalBytes(const Entries& entries) {
  uint64_t bytes = 0;
  for (const auto& [path, entry] : entries) bytes += entry.size();
  return bytes;
}

uint64_t BlobSize(const pb::FileEntry& file, int index) {
  return std::min(kBlobBytes, file.size() - index * kBlobBytes);
}

bool IsHole(const pb::FileEntry& file, int index) {
  return index < file.blobs_size() && BlobSize(file, index) == kBlobBytes &&
         file.blobs(index) == NameOfZeros();
}

BlobPlaces PlacesOfBlobs(const Entries& entries) {
  BlobPlaces places;
  for (const auto& [path, entry] : entries) {
    for (int index = 0; index < entry.blobs_size(); ++index) places[entry.blobs(index)] = {&entry, index};
  }
  return places;
}

Result<Encoded> Encode(const Entries& entries) {
  pb::FileTree tree;
  for (const auto& [path, entry] : entries) *tree.add_entries() = entry;
  const std::string bytes = tree.SerializeAsString();
  if (tree.entries_size() > kMaxEntries || bytes.size() > kMaxListBytes) return TooManyEntries();
  Encoded encoded;
  pb::TreeRoot root;
  root.set_format_version(kFormatVersion);
  for (size_t at = 0; at < bytes.size(); at += kBlobBytes) {
    std::string part = bytes.substr(at, kBlobBytes);
    const std::string& name = *root.add_parts() = NameOf(part);
    encoded.blobs[name] = std::move(part);
  }
  encoded.name = NameOf(root.SerializeAsString());
  encoded.blobs[encoded.name] = root.SerializeAsString();
  return encoded;
}

Result<pb::TreeRoot> DecodeRoot(const std::string& name, const FetchBlob& fetch) {
  if (!IsBlobName(name)) return Malformed(name);
  MUSTER_ASSIGN(const std::string head, fetch(name));
  pb::TreeRoot root;
  if (!root.ParseFromString(head) || root.format_version() != kFormatVersion ||
      !std::ranges::all_of(root.parts(), IsBlobName)) {
    return Malformed(name);
  }
  if (std::cmp_greater(root.parts_size(), root.is_split() ? kMaxParts : kMaxListBytes / kBlobBytes))
    return TooManyEntries();
  return root;
}

Result<Entries> Decode(const std::string& name, const FetchBlob& fetch) {
  MUSTER_ASSIGN(const pb::TreeRoot root, DecodeRoot(name, fetch));
  std::string bytes;
  for (const std::string& part : root.parts()) {
    MUSTER_ASSIGN(const std::string content, fetch(part));
    bytes += content;
    if (bytes.size() > kMaxListBytes) return TooManyEntries();
  }
  return DecodeEntries(name, bytes);
}

Result<Entries> DecodeEntries(const std::string& name, std::string_view bytes) {
  Entries entries;
  // Entry by entry: millions of empty ones would otherwise be in memory before they could be counted.
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(bytes.data()),
                                               static_cast<int>(bytes.size()));
  constexpr uint32_t kEntryTag = pb::FileTree::kEntriesFieldNumber << 3 | 2;
  while (std::cmp_less(input.CurrentPosition(), bytes.size())) {
    int size = 0;
    std::string item;
    pb::FileEntry entry;
    if (input.ReadTag() != kEntryTag || !input.ReadVarintSizeAsInt(&size) || !input.ReadString(&item, size) ||
        !IsModest(item) || !entry.ParseFromString(item)) {
      return Malformed(name);
    }
    entry.DiscardUnknownFields();
    MUSTER_TRY(CheckEntry(entry, entries));
    if (entries.size() == kMaxEntries) return TooManyEntries();
    entries.emplace_hint(entries.end(), std::string(entry.path()), entry);
  }
  return entries;
}

void Apply(const pb::FileEntry& change, Entries& entries) {
  const std::string& path = change.path();
  // '0' follows '/'.
  if (change.kind() != Kind::DIRECTORY) {
    entries.erase(entries.lower_bound(path + "/"), entries.lower_bound(path + "0"));
  }
  entries.erase(path);
  if (change.kind() == Kind::REMOVED) return;
  for (const std::string& obstacle : ObstaclesTo(path, entries)) entries.erase(obstacle);
  entries[path] = change;
}

}  // namespace muster::trees

#include "nodeagent/stage/downloads.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "common/net/event_loop.h"
#include "filetree/trees/tree.h"

namespace muster::stage {
namespace {

using namespace std::chrono_literals;

// Each file takes a descriptor and up to a blob of memory.
constexpr size_t kMostFiles = 64;
constexpr size_t kMostBlobs = 16;
constexpr size_t kReadBytes = size_t{1} << 20;
constexpr int kMostReads = 32;

std::vector<std::string> Matches(const Downloads::Place& place) {
  std::string pattern;
  for (const char each : place.dir) pattern += each == '/' ? "/" : std::string{'\\', each};
  glob_t found{};
  glob((pattern + "/" + place.pattern).c_str(), GLOB_NOSORT, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

}  // namespace

void Downloads::Add(const std::string& path, trees::Packing packing) {
  struct stat status{};
  if (seen_.contains(path) || lstat(path.c_str(), &status) != 0) return;
  if (S_ISDIR(status.st_mode)) {
    for (const std::string& name : NamesIn(path)) Add(Resolve(path, name), packing);
  }
  // Nothing marks the end of a file that is not packed, so only its full blobs are of use.
  const size_t least_bytes =
      packing == trees::Packing::kNone ? trees::kBlobBytes : trees::Unpacker::kLeastBytes;
  if (!S_ISREG(status.st_mode) || std::cmp_less(status.st_size, least_bytes)) return;
  auto fd = Open(path, O_RDONLY | O_NONBLOCK);
  if (!fd.ok()) return;
  if (files_.size() == kMostFiles) files_.erase(std::ranges::min_element(files_, {}, &File::grew_at));
  seen_.insert(path);
  files_.push_back({std::move(*fd), trees::Unpacker(packing), 0, net::MonotonicNow()});
}

void Downloads::FindFiles() {
  const Millis start = net::MonotonicNow();
  if (start < next_search_) return;
  for (const Place& place : places_) {
    for (const std::string& path : Matches(place)) Add(path, place.packing);
  }
  // However many files there are, searching takes a tenth of the time at most.
  next_search_ = start + std::max<Millis>(200ms, 10 * (net::MonotonicNow() - start));
}

Downloads::Batch Downloads::Read() {
  FindFiles();
  Batch batch;
  int reads = 0;
  for (File& file : files_) {
    for (; !batch.has_more; batch.has_more = ++reads == kMostReads || batch.blobs.size() == kMostBlobs) {
      if (const auto size = FileSize(file.fd.get()); !size.ok() || *size <= file.offset) break;
      const auto bytes = ReadAt(file.fd.get(), file.offset, kReadBytes);
      if (!bytes.ok() || bytes->empty()) break;
      std::string_view rest = *bytes;
      file.unpacker.Feed(rest, batch.blobs, kMostBlobs);
      file.offset += bytes->size() - rest.size();
      file.grew_at = net::MonotonicNow();
    }
  }
  return batch;
}

}  // namespace muster::stage

#include "filetree/stores/bucket_files.h"

#include <fcntl.h>

#include <mutex>

#include "common/base/format.h"
#include "common/base/parallel.h"
#include "common/base/text.h"
#include "common/os/files.h"
#include "filetree/trees/data_set.h"

namespace muster::stores {

Result<BucketFiles> BucketFiles::List(const std::string& url, const Environment& environment,
                                      Retrying retrying) {
  MUSTER_ASSIGN(const BucketUrl place, ParseBucketUrl(url));
  MUSTER_ASSIGN(BucketAccess access, AccessOfUser(environment));
  BucketFiles listed(Bucket(std::move(access), place.bucket), std::move(retrying));
  const std::string folder = place.prefix.empty() ? "" : place.prefix + "/";
  MUSTER_ASSIGN(auto objects, listed.bucket_.List(folder, trees::kMaxDataEntries, listed.retrying_));
  for (ObjectPage::Object& object : objects) {
    // Consoles make such objects to stand for folders.
    if (object.key.ends_with('/') && object.size == 0) continue;
    const std::string path = object.key.substr(std::min(folder.size(), object.key.size()));
    if (const Status fits = trees::CheckPath(path); !fits.ok())
      return Invalid("the object " + Quoted(object.key) + " cannot be a file", "rename it");
    listed.files_[path] = std::move(object);
  }
  if (listed.files_.empty() && !folder.empty()) {
    MUSTER_ASSIGN(
        const std::string xml,
        CallBucket(
            listed.bucket_.Sign("GET", "", {{"list-type", "2"}, {"prefix", place.prefix}, {"max-keys", "1"}}),
            listed.retrying_));
    MUSTER_ASSIGN(const ObjectPage page, ParseObjectPage(xml));
    const std::string name = BaseName(place.prefix);
    if (!page.objects.empty() && page.objects[0].key == place.prefix && trees::CheckPath(name).ok())
      listed.files_[listed.only_object_ = name] = page.objects[0];
  }
  if (listed.files_.empty())
    return Error{ErrorCode::kNotFound, "there is nothing at " + Quoted(url), "check the prefix"};
  return listed;
}

uint64_t BucketFiles::bytes() const {
  uint64_t bytes = 0;
  for (const auto& [path, object] : files_) bytes += object.size;
  return bytes;
}

std::string BucketFiles::Version() const {
  std::string version;
  for (const auto& [path, object] : files_)
    version = trees::NameOf(Format("{} {} {} {}", version, object.size, object.etag, path));
  return version;
}

Status BucketFiles::Download(const std::string& dir, const trees::Meter& meter) const {
  constexpr uint64_t kRangeBytes = uint64_t{8} << 20;
  constexpr size_t kConnections = 16;
  std::vector<std::pair<const std::string*, uint64_t>> ranges;
  for (const auto& [path, object] : files_) {
    MUSTER_TRY(MakeDirs(DirName(Resolve(dir, path)), 0755));
    MUSTER_TRY(WriteFile(Resolve(dir, path), "", 0644));
    for (uint64_t offset = 0; offset < object.size; offset += kRangeBytes) ranges.emplace_back(&path, offset);
  }
  const uint64_t total = bytes();
  uint64_t done = 0;
  std::mutex mutex;
  return ParallelFor(ranges.size(), kConnections, [&](size_t at) -> Status {
    const auto [path, offset] = ranges[at];
    const ObjectPage::Object& object = files_.at(*path);
    const uint64_t size = std::min(kRangeBytes, object.size - offset);
    WebRequest request = bucket_.Sign("GET", object.key);
    request.headers = {Format("Range: bytes={}-{}", offset, offset + size - 1)};
    if (!object.etag.empty()) request.headers.push_back("If-Match: " + object.etag);
    const auto content = CallBucket(request, retrying_);
    if (!content.ok()) return content.error().At(Quoted(object.key));
    if (content->size() != size)
      return Error{ErrorCode::kConflict, Quoted(object.key) + " changed while it was being read"};
    MUSTER_ASSIGN(const Fd file, Open(Resolve(dir, *path), O_WRONLY));
    MUSTER_TRY(WriteAt(file.get(), offset, *content));
    const std::scoped_lock lock(mutex);
    meter(done += size, total);
    return {};
  });
}

}  // namespace muster::stores

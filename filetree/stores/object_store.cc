#include "filetree/stores/object_store.h"

#include "common/os/files.h"
#include "filetree/stores/bucket.h"
#include "filetree/trees/tree.h"

namespace muster::stores {
namespace {

class DirectoryStore final : public ObjectStore {
 public:
  explicit DirectoryStore(std::string dir) : dir_(std::move(dir)) {}

  Status Put(const std::string& key, std::string_view bytes) override {
    const std::string path = Resolve(dir_, key);
    if (!IsDirectory(dir_))
      return Error{ErrorCode::kFailed, "there is no such directory", "make it, for the scheduler's user"};
    if (!IsDirectory(DirName(path))) {
      MUSTER_TRY(MakeDirs(DirName(path)));
      MUSTER_TRY(SyncFileSystem(dir_));
    }
    return ReplaceFile(path, bytes);
  }
  Result<std::string> Get(const std::string& key) override {
    return ReadFile(Resolve(dir_, key), 2 * trees::kBlobBytes);
  }
  Status Delete(const std::string& key) override { return RemoveTree(Resolve(dir_, key)); }
  Result<std::string> SignedUrl(const std::string& /*method*/, const std::string& /*key*/) override {
    return std::string();
  }

 private:
  const std::string dir_;
};

class BucketStore final : public ObjectStore {
 public:
  explicit BucketStore(pb::FileStoreLocation location) : location_(std::move(location)) {}

  Status Put(const std::string& key, std::string_view bytes) override {
    MUSTER_ASSIGN(WebRequest request, Sign("PUT", key));
    request.body = bytes;
    MUSTER_TRY(CallBucket(request));
    return {};
  }
  Result<std::string> Get(const std::string& key) override {
    MUSTER_ASSIGN(const WebRequest request, Sign("GET", key));
    return CallBucket(request);
  }
  Status Delete(const std::string& key) override {
    MUSTER_ASSIGN(const WebRequest request, Sign("DELETE", key));
    const auto answer = CallBucket(request);
    return answer.ok() || IsMissing(answer) ? Status() : answer.error();
  }
  Result<std::string> SignedUrl(const std::string& method, const std::string& key) override {
    MUSTER_ASSIGN(WebRequest request, Sign(method, key));
    return std::move(request.url);
  }

 private:
  // The key is read each time, so that it can be replaced while the scheduler runs.
  [[nodiscard]] Result<WebRequest> Sign(const std::string& method, const std::string& key) const {
    MUSTER_ASSIGN(const BucketUrl place, ParseBucketUrl(location_.url()));
    BucketAccess access{location_.endpoint(), location_.region()};
    MUSTER_TRY(ReadCredentials(location_.credentials_file(), access));
    return Bucket(std::move(access), place.bucket)
        .Sign(method, place.prefix.empty() ? key : place.prefix + "/" + key);
  }

  const pb::FileStoreLocation location_;
};

}  // namespace

std::unique_ptr<ObjectStore> ObjectStore::At(const pb::FileStoreLocation& location) {
  if (location.url().starts_with('/')) return std::make_unique<DirectoryStore>(location.url());
  return std::make_unique<BucketStore>(location);
}

}  // namespace muster::stores

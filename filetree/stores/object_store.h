// A place for blobs beyond the scheduler's disk: a directory, or an S3 bucket. The calls block, and are
// thread-safe.
#pragma once

#include <memory>

#include "common/base/result.h"
#include "proto/storage.pb.h"

namespace muster::stores {

class ObjectStore {
 public:
  // Touches nothing yet. `location.id` is not used.
  static std::unique_ptr<ObjectStore> At(const pb::FileStoreLocation& location);
  virtual ~ObjectStore() = default;

  // A key is a relative path. The object is durable when this returns.
  virtual Status Put(const std::string& key, std::string_view bytes) = 0;
  // Fails with kNotFound only if the store says that it lacks the object.
  virtual Result<std::string> Get(const std::string& key) = 0;
  // A missing object is no error.
  virtual Status Delete(const std::string& key) = 0;
  // An address at which a node can GET or PUT the object for a short while. Empty for a directory.
  virtual Result<std::string> SignedUrl(const std::string& method, const std::string& key) = 0;
};

}  // namespace muster::stores

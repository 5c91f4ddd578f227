// The file store that the configuration names, and the earlier ones that may still have blobs. In a store,
// this scheduler has a folder ID, with a file `muster-store` and each blob as OWNER/NAME-TAG. Thread-safe;
// all calls may block but those that are const, and SetWanted.
#pragma once

#include "filetree/stores/object_store.h"
#include "scheduler/blobs/blob_files.h"

namespace muster::blobs {

class FileStores {
 public:
  // `dir` has the list of stores.
  FileStores(const std::string& dir, pb::FileStoreLocation wanted);

  void SetWanted(pb::FileStoreLocation wanted);
  // Makes sure that the wanted store can be used, and returns its id; empty for the scheduler's disk.
  Result<std::string> Activate();

  [[nodiscard]] pb::FileStoreLocation wanted() const;
  // The id of the wanted store. Nullopt if it has never been reached.
  [[nodiscard]] std::optional<std::string> target() const;
  [[nodiscard]] bool has_ever_been_used() const;
  // Empty unless the stub's store is a bucket.
  [[nodiscard]] Result<std::string> SignedUrl(const std::string& method, const std::string& owner,
                                              const std::string& name, const Stub& stub) const;

  // As BlobFiles::Fetch. Any failure but kNotFound is kUnavailable.
  Result<std::string> Read(const std::string& owner, const std::string& name, const Stub& stub);
  Status Write(const std::string& owner, const std::string& name, const Stub& stub, std::string_view frame);
  Status Delete(const std::string& owner, const std::string& name, const Stub& stub);

 private:
  [[nodiscard]] pb::FileStoreLocation LocationOf(const std::string& id) const;
  Status Register(pb::FileStoreLocation location);

  const std::string path_;
  mutable std::mutex mutex_;
  pb::FileStoreLocation wanted_;
  pb::FileStoreList known_;
};

}  // namespace muster::blobs

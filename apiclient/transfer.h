// Uploads file trees to the scheduler's blob store, and downloads them from it.
#pragma once

#include "apiclient/client.h"
#include "filetree/trees/destination.h"
#include "filetree/trees/source.h"

namespace muster::client {

// Reads a blob by its name. Thread-safe. The content may have changed since it was hashed.
using ReadNamed = std::function<Result<std::string>(const std::string& name)>;

struct UploadOptions {
  // If set, the tree is this project's.
  std::string project = {};
  // Optional, for a large upload. Has the blobs `names`, of `bytes` in all, stored by another way than the
  // scheduler. Fails with kConflict if a blob has changed. After any other error, they go to the scheduler.
  std::function<Status(const std::vector<std::string>& names, uint64_t bytes, const ReadNamed& read)> divert =
      {};
};

// Uploads the blobs of `entries` that the store lacks, and returns the tree's name. `read` must give blobs in
// any order. Fails with kTooLarge if the tree is over the quota, and with kConflict if a file has changed
// since it was hashed.
Result<std::string> Upload(Client& client, const trees::Fetch& read, const trees::Entries& entries,
                           const trees::Meter& meter, const UploadOptions& options = {});
// Like the above, but reads the blobs from `source`, which must have hashed `entries`.
Result<std::string> Upload(Client& client, trees::Source& source, const trees::Entries& entries,
                           const trees::Meter& meter);

// Lists the tree named `tree`; an empty name gives no entries. ReadTree and Download read from the store of
// the user who owns `job` or, if it is set, of `project`.
// With a `cache_dir`, the tree's own blobs are also written there.
Result<trees::Entries> ReadTree(Client& client, const std::string& job, const std::string& tree,
                                const std::string& cache_dir = "", const std::string& project = "");
// Sends what the scheduler lacks of a tree that was read and downloaded with `cache_dir`.
Status UploadFromCache(Client& client, const std::string& tree, const std::string& cache_dir);

// Another way to blobs than the scheduler, which checks them too.
class Feed {
 public:
  virtual ~Feed() = default;

  // Whether other nodes fetch the same blobs, so that small pieces help to share the work.
  [[nodiscard]] virtual bool is_shared() const = 0;
  // Replaces the last request. `slots` are as in PeerRequest.
  virtual Status Request(const std::vector<std::string>& names, const std::vector<uint32_t>& slots) = 0;
  // The frames of the next one or more of those.
  virtual Result<std::vector<std::string>> Next() = 0;
};

struct DownloadTarget {
  std::string dir;
  trees::Purpose purpose;
  // A directory in which fetched blobs are cached, so that they are not fetched again. Empty for no cache.
  std::string cache_dir = {};
  // If set, the blobs are this project's.
  std::string project = {};
  // Optional. If it fails, the rest comes from the scheduler.
  Feed* feed = nullptr;
  // If the entries are only what this node lacks of a tree: all of that tree.
  const trees::Entries* whole = nullptr;
};

// Fetches the content of `entries` and writes them below `target.dir`.
Status Download(Client& client, const std::string& job, const trees::Entries& entries,
                const DownloadTarget& target, const trees::Meter& meter);

}  // namespace muster::client

// Uploads file trees to the scheduler's blob store, and downloads them from it.
#pragma once

#include "apiclient/client.h"
#include "filetree/trees/destination.h"
#include "filetree/trees/source.h"

namespace muster::client {

// Uploads the blobs of `entries` that the store lacks, and returns the tree's name. `read` must give blobs in
// any order. Fails with kTooLarge if the tree is over the quota, and with kConflict if a file has changed
// since it was hashed.
Result<std::string> Upload(Client& client, const trees::Fetch& read, const trees::Entries& entries,
                           const trees::Meter& meter);
// Like the above, but reads the blobs from `source`, which must have hashed `entries`.
Result<std::string> Upload(Client& client, trees::Source& source, const trees::Entries& entries,
                           const trees::Meter& meter);

// Lists the tree named `tree`; an empty name gives no entries. ReadTree and Download read from the store of
// the user who owns `job`.
// With a `cache_dir`, the tree's own blobs are also written there.
Result<trees::Entries> ReadTree(Client& client, const std::string& job, const std::string& tree,
                                const std::string& cache_dir = "");
// Sends what the scheduler lacks of a tree that was read and downloaded with `cache_dir`.
Status UploadFromCache(Client& client, const std::string& tree, const std::string& cache_dir);

struct DownloadTarget {
  std::string dir;
  trees::Purpose purpose;
  // A directory in which fetched blobs are cached, so that they are not fetched again. Empty for no cache.
  std::string cache_dir = {};
};

// Fetches the content of `entries` and writes them below `target.dir`.
Status Download(Client& client, const std::string& job, const trees::Entries& entries,
                const DownloadTarget& target, const trees::Meter& meter);

}  // namespace muster::client

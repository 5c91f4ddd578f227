// Trees to and from the scheduler's blob store.
#pragma once

#include "apiclient/client.h"
#include "filetree/trees/destination.h"
#include "filetree/trees/source.h"

namespace muster::client {

// Sends what the store lacks of `entries`, whose blobs `read` gives in any order, and returns the tree's
// name. kTooLarge if it is over the quota; kConflict if a file has changed since it was hashed.
Result<std::string> Upload(Client& client, const trees::Fetch& read, const trees::Entries& entries,
                           const trees::Meter& meter);
// The same for entries that `source` has hashed.
Result<std::string> Upload(Client& client, trees::Source& source, const trees::Entries& entries,
                           const trees::Meter& meter);

// It and Download read from the store of the job's owner.
Result<trees::Entries> ReadTree(Client& client, const std::string& job, const std::string& tree);

struct DownloadTarget {
  std::string dir;
  trees::Purpose purpose;
  // Blobs in it are not fetched again. Empty for none.
  std::string cache_dir = {};
};

Status Download(Client& client, const std::string& job, const trees::Entries& entries,
                const DownloadTarget& target, const trees::Meter& meter);

}  // namespace muster::client

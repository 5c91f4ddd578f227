// What `muster pull` brings of a job's stored files.
#pragma once

#include "filetree/saves/path_choice.h"
#include "proto/files_api.pb.h"
#include "scheduler/blobs/blob_store.h"

namespace muster::blobs {

struct ListingSource {
  std::string owner;
  std::string snapshot;
  pb::FileSet files;
  // Files that may be half written. Those of which `files` has no version are listed too.
  pb::FileSet unfinished;
  pb::ListFilesRequest::Kind kind = pb::ListFilesRequest::RESULTS;
  saves::PathChoice paths = {};
};

struct Listing {
  trees::Entries entries;
  // The paths that come from ListingSource.unfinished.
  std::vector<std::string> unfinished;
  // Equal for listings of equal sources.
  std::string version;
};

// Outputs and the workspace's files share one directory, where the latter give way. A link to a listed file
// is relative, and a link to another file of the job becomes that file.
Result<Listing> ListFiles(const BlobStore& store, const ListingSource& source);

// Keeps the newest listing, since clients read one in pages and parts.
class ListingCache {
 public:
  // The result holds until the next call.
  Result<const Listing*> Get(const BlobStore& store, const ListingSource& source);

 private:
  Listing newest_;
};

}  // namespace muster::blobs

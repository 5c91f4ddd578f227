// Lists the stored files of a job that `muster pull` fetches.
#pragma once

#include "filetree/saves/path_choice.h"
#include "proto/files_api.pb.h"
#include "scheduler/blobs/blob_store.h"

namespace muster::blobs {

struct ListingSource {
  std::string owner;
  std::string snapshot;
  pb::FileSet files;
  // Files that may be half written. Each is listed only if `files` has no version of it.
  pb::FileSet unfinished;
  pb::ListFilesRequest::Kind kind = pb::ListFilesRequest::RESULTS;
  saves::PathChoice paths = {};
};

struct Listing {
  trees::Entries entries;
  // The paths that come from ListingSource.unfinished.
  std::vector<std::string> unfinished;
  // A hash of the source, set by ListingCache: equal sources give equal versions.
  std::string version;
};

// Lists outputs and workspace files as one directory; where their names clash, the workspace file is renamed.
// A link to a listed file becomes relative, and a link to any other file of the job is replaced by that file.
Result<Listing> ListFiles(const BlobStore& store, const ListingSource& source);

// Keeps the newest listing, since clients read one in pages and parts.
class ListingCache {
 public:
  // The result is valid until the next call.
  Result<const Listing*> Get(const BlobStore& store, const ListingSource& source);

 private:
  Listing newest_;
};

}  // namespace muster::blobs

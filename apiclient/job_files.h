// Listing and fetching the files that a job has left: from the scheduler's store, from nodes, or from a
// shared path.
#pragma once

#include <set>

#include "apiclient/transfer.h"
#include "filetree/saves/data_source.h"
#include "proto/files_api.pb.h"

namespace muster::client {

struct JobFiles {
  // By the path that each file will get when fetched. For a file in `shared_dir`, `own_path` is its path
  // there; for any other file it is empty.
  trees::Entries entries;
  // The job's output or checkpoint directory on a shared path, or empty.
  std::string shared_dir;
  // The paths in `entries` of files that may be half written.
  std::set<std::string> unfinished;
  // The paths in `entries` of files that were renamed because another replica wrote a file of the same name.
  std::set<std::string> of_other_replicas;
  // Set if `shared_dir` could not be listed, so that `entries` lacks its files.
  std::optional<Error> shared_error;
};

// Lists the files of `job` that `request` selects. The request's `job` and `offset` are filled in here.
Result<JobFiles> ListJobFiles(Client& client, const pb::Job& job, pb::ListFilesRequest request);

struct JobPart {
  pb::Job job;
  // Their paths are relative to the part.
  JobFiles files;
  // The file's name if the part is one file. Otherwise empty.
  std::string file = {};
};

// Lists what `source` names among a job's results. Fails if there is nothing, or if some cannot be listed.
Result<JobPart> ListJobPart(Client& client, const saves::JobSource& source);

// Runs its second argument, giving it a progress meter. `activity`, such as "fetching", labels the meter.
using WithMeter =
    std::function<Status(const std::string& activity, const std::function<Status(const trees::Meter&)>&)>;

// Writes `files` below `dir`. If one source fails, such as a node that is down, the others are still fetched
// and the first error is returned. kNotFound can mean that a newer save has replaced the listed files.
Status FetchJobFiles(Client& client, const pb::Job& job, const JobFiles& files, const std::string& dir,
                     const WithMeter& with_meter);

// From inside a job: asks the replica's stager to save the changed files, and waits. Returns false if the
// replica has no files that are saved through the scheduler.
Result<bool> SaveOwnFiles();

}  // namespace muster::client

// Listing and fetching the files that a job has left: from the scheduler's store, from nodes, or from a
// shared path.
#pragma once

#include <set>

#include "apiclient/transfer.h"
#include "proto/files_api.pb.h"

namespace muster::client {

struct JobFiles {
  // By the path that each is to get. Those on the shared path have the one that they have there as
  // `own_path`.
  trees::Entries entries;
  std::string shared_dir;
  // Those that may be half written.
  std::set<std::string> unfinished;
  // Those that had to leave their name to another replica's file.
  std::set<std::string> of_other_replicas;
  // Why the files on the shared path are missing, if they are.
  std::optional<Error> shared_error;
};

// The request's `job` and `offset` are set here.
Result<JobFiles> ListJobFiles(Client& client, const pb::Job& job, pb::ListFilesRequest request);

// Runs the work of an activity, and gives it a meter.
using WithMeter =
    std::function<Status(const std::string& activity, const std::function<Status(const trees::Meter&)>&)>;

// A node that is down keeps back only its own files. kNotFound if a newer save has replaced some.
Status FetchJobFiles(Client& client, const pb::Job& job, const JobFiles& files, const std::string& dir,
                     const WithMeter& with_meter);

// From inside a job: has its replica's changes saved. False if it has none that go through the scheduler.
Result<bool> SaveOwnFiles();

}  // namespace muster::client

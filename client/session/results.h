// Telling users what a job has left, and bringing it to them.
#pragma once

#include "apiclient/job_files.h"

namespace muster::cli {

// Lists a job's files; for an array, those of all its elements. If elements have different files of one name,
// the later elements' files get the suffix .job-ID.
Result<client::JobFiles> ListFiles(client::Client& client, const pb::Job& job,
                                   const pb::ListFilesRequest& request);

using Adjust = std::function<Status(const pb::Job&, client::JobFiles&)>;

// Lists the files, fetches them into `dir`, and tells the user how many there were. `adjust` may rename or
// drop files before they are fetched. Starts over, up to twice, if a running job's newer save replaces the
// listed files.
Result<client::JobFiles> PullFiles(client::Client& client, const pb::Job& job,
                                   const pb::ListFilesRequest& request, const std::string& dir,
                                   const Adjust& adjust);
// Pulls into the directory that the job was submitted from, or into the current directory if the job has no
// snapshot. A local file that has changed since `submitted_micros`, by this host's clock, stays, and the
// job's version is renamed. Any other local file in the way that the snapshot lacked is itself renamed.
Status PullIntoSubmitDir(client::Client& client, const pb::Job& job, int64_t submitted_micros);

// Prints the job's warnings about files that could not be stored or were set aside.
void WarnOfFiles(const pb::Job& job);
// For a job that has ended: tells the user what `muster pull` would fetch.
void TellOfFiles(client::Client& client, const pb::Job& job);
// Names the files that a job on a shared path has not recorded, after `heading`.
void TellOfUnrecorded(const pb::Unrecorded& unrecorded, const std::string& heading);
// Counts the entries that are not directories.
uint64_t CountFiles(const trees::Entries& entries);

}  // namespace muster::cli

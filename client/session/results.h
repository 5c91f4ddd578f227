// Telling users what a job has left, and bringing it to them.
#pragma once

#include "client/requests/job_files.h"

namespace muster::cli {

// Of an array, those of all its elements. Where they differ under one name, the later end in .job-ID.
Result<client::JobFiles> ListFiles(client::Client& client, const pb::Job& job,
                                   const pb::ListFilesRequest& request);

using Adjust = std::function<Status(const pb::Job&, client::JobFiles&)>;

// Lists and fetches, and says how many files went where. `adjust` may rename or drop them. A save that
// replaces the listed one meanwhile starts it over.
Result<client::JobFiles> PullFiles(client::Client& client, const pb::Job& job,
                                   const pb::ListFilesRequest& request, const std::string& dir,
                                   const Adjust& adjust);
// Into the directory that the job was submitted from, at `submitted_micros` by this host's clock. A file that
// has changed there since stays, and the job's gets another name. One that the snapshot lacked gets another
// itself.
Status PullIntoSubmitDir(client::Client& client, const pb::Job& job, int64_t submitted_micros);

// Of what could not be stored, or was set aside.
void WarnOfFiles(const pb::Job& job);
// For a job that has ended: what `muster pull` would bring.
void TellOfFiles(client::Client& client, const pb::Job& job);
uint64_t CountFiles(const trees::Entries& entries);

}  // namespace muster::cli

// Records what a job is made from, so that it can be compared and run again. Nothing here fails a submission.
// python/muster/_code_record.py records the same.
#pragma once

#include "apiclient/client.h"
#include "filetree/trees/git.h"
#include "filetree/trees/tree.h"
#include "proto/api.pb.h"

namespace muster::cli {

void RecordGitState(const std::optional<trees::Head>& head, pb::Payload& payload);
// For a job that runs in place: uploads the small files of its directory, and sets `spec.code`. Records
// nothing if that would take more than about a second.
void RecordCode(const client::Endpoint& endpoint, pb::JobSpec& spec, pb::Payload& payload);

// A job that runs in place reads its directory when it starts, not when it is submitted. Returns the files
// there that were last written in between, with their directories, and without blobs.
trees::Entries WrittenWhileWaiting(const client::Endpoint& endpoint, const pb::Job& job,
                                   const pb::Unrecorded& unrecorded);
// Returns the record of `job` with those files, which `caught_up` then names.
Result<std::string> CodeAtStart(client::Client& client, const pb::Job& job, pb::Unrecorded& unrecorded,
                                std::vector<std::string>& caught_up);

}  // namespace muster::cli

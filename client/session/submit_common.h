// What the commands that submit jobs share: describing the submitter, sending the job, and waiting for it to
// start.
#pragma once

#include "apiclient/client.h"
#include "client/term/signals.h"
#include "jobspec/formats/submission.h"

namespace muster::cli {

// Describes this process as a submitter. Pass false for a dry run, which works without a cluster.
Result<jobspec::Submitter> ThisSubmitter(bool needs_cluster);
// Uploads the files that the job needs. On a local cluster, also checks that a job that runs in place has its
// directory and program. Call it before Send.
Status Pack(client::Client& client, jobspec::Submission& submission);
// Submits the job. `request_key` is an idempotency key; a random one is used if it is empty.
Result<pb::Job> Send(client::Client& client, jobspec::Submission submission,
                     const std::string& request_key = "");
// Updates `job` until it runs. Unless `quiet`, prints why it is waiting. Fails with kConflict if the job ends
// first. Returns false if `deadline` passes first.
Result<bool> AwaitStart(client::Client& client, pb::Job& job, bool quiet,
                        client::Deadline deadline = client::kNoDeadline);
// Like AwaitStart, for an interactive job: on a signal or at `deadline`, cancels the job and fails with
// kInterrupted.
Status AwaitStartOrCancel(client::Client& client, pb::Job& job, Signals& signals, bool quiet,
                          client::Deadline deadline = client::kNoDeadline);
// Cancels the job. Pass `exit_code` to end an allocation whose work is done with that code.
Status Cancel(client::Client& client, const std::string& job, std::optional<int> exit_code = {});

}  // namespace muster::cli

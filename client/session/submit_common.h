#pragma once

#include "apiclient/client.h"
#include "client/term/signals.h"
#include "jobspec/formats/submission.h"

namespace muster::cli {

// What the commands that make jobs share.

// Without `needs_cluster`, none is looked for.
Result<jobspec::Submitter> ThisSubmitter(bool needs_cluster);
// Sends what must travel with the job.
Status Pack(client::Client& client, jobspec::Submission& submission);
Result<pb::Job> Send(client::Client& client, jobspec::Submission submission,
                     const std::string& request_key = "");
// Until it runs, with notes on why it does not. It is an error if it ends first. False at the deadline.
Result<bool> AwaitStart(client::Client& client, pb::Job& job, bool quiet,
                        client::Deadline deadline = client::kNoDeadline);
// The same for one that is wanted only now: a signal or the deadline cancels it, and is an error.
Status AwaitStartOrCancel(client::Client& client, pb::Job& job, Signals& signals, bool quiet,
                          client::Deadline deadline = client::kNoDeadline);
// With a code, for an allocation that has served its purpose.
Status Cancel(client::Client& client, const std::string& job, std::optional<int> exit_code = {});

}  // namespace muster::cli

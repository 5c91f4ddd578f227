// How a command connects to the scheduler, and finds the job that it is to work on.
#pragma once

#include "apiclient/client.h"
#include "proto/api.pb.h"

namespace muster::cli {

// Finds the scheduler by the user's variables and context. Inside a job, the client waits out any outage.
Result<client::Client> Connect();
// Fails with kDenied unless the caller owns `job` or is an administrator. For commands that the scheduler
// would refuse only later, or not at all.
Status ExpectOwnJob(client::Client& client, const pb::Job& job);
// Finds a job by id or name, and waits until that job runs.
Result<pb::Job> FindRunningJob(client::Client& client, const std::string& name);

}  // namespace muster::cli

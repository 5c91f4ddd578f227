// How a command reaches the scheduler, and a job that it is to work in.
#pragma once

#include "apiclient/client.h"
#include "proto/api.pb.h"

namespace muster::cli {

// Finds the scheduler by the user's variables and context. Inside a job, the client waits out any outage.
Result<client::Client> Connect();
// Refuses another user's job, where the scheduler would do so only later or not at all.
Status ExpectOwnJob(client::Client& client, const pb::Job& job);
// Finds a job by id or name, and waits until that job runs.
Result<pb::Job> FindRunningJob(client::Client& client, const std::string& name);

}  // namespace muster::cli

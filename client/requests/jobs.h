// API helpers for jobs, nodes and tokens: fetching, listing all pages, and waiting.
#pragma once

#include <vector>

#include "apiclient/client.h"

namespace muster::client {

enum class Detail { kBrief, kFull };

Result<pb::Job> GetJob(Client& client, const std::string& job, Detail detail,
                       Deadline deadline = kNoDeadline);
Result<pb::Payload> GetPayload(Client& client, const std::string& job);
Result<pb::ListJobsResponse> ListAllJobs(Client& client, pb::ListJobsRequest request);
Result<pb::ListNodesResponse> ListAllNodes(Client& client);
Result<pb::ListTokensResponse> ListAllTokens(Client& client);
// Moves the pending jobs to the front. Cancel jobs in this order, or pending jobs would start on the
// resources that running jobs free.
void PutWaitingFirst(pb::ListJobsResponse& listing);

// The ids, such as "17_3", of the array's elements that have no job record yet.
std::vector<std::string> UnstartedElements(const pb::Job& array);

// For a job whose record has been removed: fills in how it ended, from the events since `job` was fetched.
// Fails with kNotFound if the events do not tell.
Status FillOutcomeFromEvents(Client& client, pb::Job& job);

enum class Until { kRunning, kEnded, kRemoved };

// Keeps `jobs` up to date until each has reached or passed `until`. Returns false if `deadline` passes first.
Result<bool> AwaitJobs(Client& client, std::vector<pb::Job>& jobs, Until until, Deadline deadline);

}  // namespace muster::client

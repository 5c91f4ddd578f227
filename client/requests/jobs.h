// What takes more than one call.
#pragma once

#include <vector>

#include "apiclient/client.h"

namespace muster::client {

enum class Detail { kBrief, kFull };

Result<pb::Job> GetJob(Client& client, const std::string& job, Detail detail,
                       Deadline deadline = kNoDeadline);
Result<pb::ListJobsResponse> ListAllJobs(Client& client, pb::ListJobsRequest request);
Result<pb::ListNodesResponse> ListAllNodes(Client& client);
Result<pb::ListTokensResponse> ListAllTokens(Client& client);
// Whoever stops these jobs must take them in this order, or some would start on what the others free.
void PutWaitingFirst(pb::ListJobsResponse& listing);

// The ids of those of an array's elements that are no jobs yet.
std::vector<std::string> UnstartedElements(const pb::Job& array);

// For a job whose record has gone: fills in how it ended, from the events since `job` was read.
Status LearnFate(Client& client, pb::Job& job);

enum class Until { kRunning, kEnded, kRemoved };

// Keeps `jobs` up to date until all have got that far, or further. False at the deadline.
Result<bool> AwaitJobs(Client& client, std::vector<pb::Job>& jobs, Until until, Deadline deadline);

}  // namespace muster::client

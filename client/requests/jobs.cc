#include "client/requests/jobs.h"

#include <algorithm>
#include <set>

#include "apiclient/pages.h"
#include "common/base/text.h"
#include "common/net/event_loop.h"
#include "jobspec/model/array.h"
#include "jobspec/model/spec.h"

namespace muster::client {
namespace {

// With more, a Watch gets all events.
constexpr size_t kMaxWatchedJobs = 1000;

// Returns whether it has got far enough.
Result<bool> Refresh(Client& client, pb::Job& job, Until until, Deadline deadline) {
  auto fresh = GetJob(client, job.id(), Detail::kBrief, deadline);
  if (!fresh.ok() && fresh.error().code == ErrorCode::kNotFound) {
    if (until != Until::kRemoved) MUSTER_TRY(FillOutcomeFromEvents(client, job));
    return true;
  }
  MUSTER_ASSIGN(job, std::move(fresh));
  if (until == Until::kRemoved) return false;
  return jobspec::IsFinal(job.state()) || (until == Until::kRunning && job.state() == pb::JobState::RUNNING);
}

Result<bool> Await(Client& client, std::vector<pb::Job>& jobs, Until until, Deadline deadline) {
  MUSTER_ASSIGN(const pb::Cluster cluster,
                client.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest(), deadline));
  std::set<std::string> awaited;
  for (const pb::Job& job : jobs) awaited.insert(job.id());
  pb::WatchResponse news;
  news.set_next(cluster.last_event());
  news.set_missed(true);
  while (true) {
    std::set<std::string> changed = news.missed() ? awaited : std::set<std::string>();
    for (const pb::Event& event : news.events()) changed.insert(event.job());
    std::set<std::string> watched;
    std::vector<std::string> finished;
    for (pb::Job& job : jobs) {
      // An element that has not started may be cancelled with its array.
      const std::string& also = job.number() == 0 && job.has_array_id() ? job.array_id() : job.id();
      if (!awaited.contains(job.id())) continue;
      watched.insert({job.id(), also});
      if (!changed.contains(job.id()) && !changed.contains(also)) continue;
      MUSTER_ASSIGN(const bool done, Refresh(client, job, until, deadline));
      if (done) finished.push_back(job.id());
    }
    for (const std::string& id : finished) awaited.erase(id);
    if (awaited.empty() || net::MonotonicNow() >= deadline) return awaited.empty();
    pb::WatchRequest request;
    request.set_after(news.next());
    request.set_wait_ms(WaitMillis(deadline));
    if (watched.size() <= kMaxWatchedJobs) request.mutable_jobs()->Assign(watched.begin(), watched.end());
    MUSTER_ASSIGN(news, client.Call<pb::WatchResponse>("Watch", request, deadline));
  }
}

}  // namespace

Result<pb::Job> GetJob(Client& client, const std::string& job, Detail detail, Deadline deadline) {
  pb::GetJobRequest request;
  request.set_job(Printable(job));
  request.set_brief(detail == Detail::kBrief);
  return client.Call<pb::Job>("GetJob", request, deadline);
}

Status FillOutcomeFromEvents(Client& client, pb::Job& job) {
  pb::WatchRequest request;
  request.add_jobs(job.id());
  request.set_after(job.last_event());
  while (!jobspec::IsFinal(job.state())) {
    MUSTER_ASSIGN(const pb::WatchResponse news, client.Call<pb::WatchResponse>("Watch", request));
    for (const pb::Event& event : news.events()) {
      if (event.kind() != pb::Event::ENDED) continue;
      job.set_state(event.state());
      job.set_reason(event.reason());
      job.set_message(event.message());
      // A failure's own code went with its record.
      job.set_exit_code(event.state() == pb::JobState::SUCCEEDED ? 0 : 1);
      if (event.state() == pb::JobState::CANCELLED) job.set_exit_code(jobspec::kStoppedExitCode);
    }
    if (news.missed() || news.next() == request.after()) break;
    request.set_after(news.next());
  }
  if (jobspec::IsFinal(job.state())) return {};
  return Error{ErrorCode::kNotFound, "the scheduler no longer knows job " + job.id(),
               "after a restore it may still be running; `muster nodes` shows that"};
}

Result<pb::ListJobsResponse> ListAllJobs(Client& client, pb::ListJobsRequest request) {
  return ListAll<pb::ListJobsResponse>(client, "ListJobs", std::move(request));
}

Result<pb::ListNodesResponse> ListAllNodes(Client& client) {
  return ListAll<pb::ListNodesResponse>(client, "ListNodes", pb::ListNodesRequest());
}

Result<pb::ListTokensResponse> ListAllTokens(Client& client) {
  return ListAll<pb::ListTokensResponse>(client, "ListTokens", pb::ListTokensRequest());
}

std::vector<std::string> UnstartedElements(const pb::Job& array) {
  std::vector<std::string> ids;
  const auto unstarted = jobspec::ParseArray(array.array().unstarted());
  if (!unstarted.ok()) return ids;
  for (const uint32_t index : unstarted->indices) ids.push_back(array.id() + "_" + std::to_string(index));
  return ids;
}

void PutWaitingFirst(pb::ListJobsResponse& listing) {
  std::stable_partition(listing.mutable_jobs()->begin(), listing.mutable_jobs()->end(),
                        [](const pb::Job& job) { return job.state() == pb::JobState::PENDING; });
}

Result<bool> AwaitJobs(Client& client, std::vector<pb::Job>& jobs, Until until, Deadline deadline) {
  auto done = Await(client, jobs, until, deadline);
  if (!done.ok() && done.error().code == ErrorCode::kUnavailable && net::MonotonicNow() >= deadline) {
    return false;
  }
  return done;
}

Result<pb::Payload> GetPayload(Client& client, const std::string& job) {
  pb::GetPayloadRequest request;
  request.set_job(job);
  return client.Call<pb::Payload>("GetPayload", request);
}

}  // namespace muster::client

// What all methods of the API have in common. A method either returns an error, which becomes the reply, or
// calls its `reply` once, at once or later. proto/ defines the requests and responses.
#pragma once

#include "common/base/format.h"
#include "common/base/text.h"
#include "scheduler/auth/access.h"
#include "scheduler/auth/audit.h"
#include "scheduler/core/recall.h"
#include "scheduler/data/lookups.h"
#include "scheduler/engine/idempotency.h"

namespace muster::scheduler {

// One call of a method. `Services` has the parts of the scheduler that the methods of one file use.
template <typename Services>
struct Call {
  Services& services;
  Caller caller;
};

template <typename Response>
using Reply = std::function<void(Result<Response>)>;

// The function type of an API method. `Method<S, Request, Response> Name;` declares the function Name.
template <typename Services, typename Request, typename Response>
using Method = Status(const Call<Services>&, const Request&, const Reply<Response>&);

// Where the scheduler listens. Both URLs are empty until it has started to listen.
struct Urls {
  std::string api;
  // Like `api`, but with this host's own address in place of a wildcard, so that other hosts can use it.
  std::string console;
};

// Finds a job by id, or by name among the caller's own jobs.
template <typename Services>
Result<pb::JobRecord> FindJob(const Call<Services>& call, const std::string& reference) {
  auto job = FindJob(call.services.engine.store(), call.caller.user, reference);
  const core::State& state = call.services.engine.uncommitted();
  // After a restore, a node may know of a job that the store lacks, or of a later run of a finished one.
  const bool may_be_outdated =
      IsMissing(job) || (job.ok() && job->has_ended_at() && job->attempt().epoch() < state.cluster.epoch());
  if (state.cluster.epoch() == 1 || !may_be_outdated) return job;
  const uint64_t id = job.ok() ? job->id() : ParseDigits(reference).value_or(UINT64_MAX);
  MUSTER_TRY(core::CheckNoRecallIsDue(state, id));
  if (state.jobs.contains(id)) return Error{ErrorCode::kUnavailable, Format("job {} is being stored", id)};
  return job;
}

// Like FindJob, but returns kDenied unless the caller is the job's owner or an administrator.
template <typename Services>
Result<pb::JobRecord> FindOwnJob(const Call<Services>& call, const std::string& reference) {
  auto job = FindJob(call, reference);
  if (!job.ok() || call.caller.MayAccess(*job)) return job;
  return Error{ErrorCode::kDenied,
               job->user() == call.caller.user
                   ? Format("job {} is of an earlier account named {}", core::LabelOf(*job), job->user())
                   : Format("job {} is {}'s", core::LabelOf(*job), job->user()),
               "only its owner and administrators may do this"};
}

// ApplyOnce for the caller of a method.
template <typename Services>
Status ApplyOnce(const Call<Services>& call, const std::string& key, const google::protobuf::Message& request,
                 const std::function<Result<uint64_t>()>& apply, Answer answer) {
  return ApplyOnce(call.services.engine, call.caller.user, key, request, apply, std::move(answer));
}

// Sends `response` once the open batch is on disk. If `response` is an error, returns that at once instead.
template <typename Response, typename Services>
Status ReplyAfterCommit(const Call<Services>& call, Result<Response> response, const Reply<Response>& reply) {
  MUSTER_TRY(response);
  call.services.engine.WhenCommitted(
      [response = std::move(response), reply](const Committed&) { reply(response); });
  return {};
}

}  // namespace muster::scheduler

#include "scheduler/api/control_api.h"

#include "common/base/format.h"
#include "scheduler/controllers/array_changes.h"
#include "scheduler/data/data_sources.h"
#include "scheduler/views/views.h"

namespace muster::scheduler {
namespace {

// `change` says what the change is, and this adds who asks. Errors go to `reply`.
template <typename Request>
void ChangeJob(const ControlCall& call, const char* action, const Request& request,
               const Reply<pb::Job>& reply, JobChange change) {
  change.user = call.caller.user;
  change.key = request.request_key();
  change.request = std::make_shared<const Request>(request);
  change.on_applied = [call, action](const pb::JobRecord& job) {
    AuditIfOthers(call.services.engine, call.caller, job, action);
  };
  const Result<pb::JobRecord> job = FindOwnJob(call, request.job());
  const std::string label = job.ok() && job->array() != 0 ? core::LabelOf(*job) : "";
  change.answer = [reply, label](const Committed& committed, uint64_t id) {
    Result<pb::Job> view = CurrentView(committed.store, id);
    // Of an element that has been removed, the store no longer knows the name.
    if (view.ok() && !label.empty()) view->set_id(label);
    reply(std::move(view));
  };
  change.on_error = reply;
  ApplyChange(call.services.engine, job, std::move(change));
}

}  // namespace

Status CancelJob(const ControlCall& call, const pb::CancelJobRequest& request, const Reply<pb::Job>& reply) {
  const auto cancel = [request](const pb::JobRecord& job) {
    return core::Cancel{job.id(),
                        request.has_exit_code() ? std::optional(request.exit_code()) : std::nullopt};
  };
  ChangeJob(call, "job.cancel", request, reply, {.input_for = cancel});
  return {};
}

Status SignalJob(const ControlCall& call, const pb::SignalJobRequest& request, const Reply<pb::Job>& reply) {
  const auto signal = [request](const pb::JobRecord& job) {
    return core::SendSignal{job.id(), request.signal(),
                            request.has_audience() ? std::optional(request.audience()) : std::nullopt};
  };
  ChangeJob(call, "job.signal", request, reply,
            {.elements = Elements::kUnfinished, .needs_start = true, .input_for = signal});
  return {};
}

Status RemoveJob(const ControlCall& call, const pb::RemoveJobRequest& request, const Reply<pb::Job>& reply) {
  if (const auto job = FindOwnJob(call, request.job()); job.ok())
    MUSTER_TRY(ExpectNoReader(call.services.engine.uncommitted(), *job, false));
  ChangeJob(call, "job.remove", request, reply,
            {.elements = Elements::kAll, .cancels = true, .input_for = [](const pb::JobRecord& job) {
               return core::Remove{job};
             }});
  return {};
}

Status HoldJob(const ControlCall& call, const pb::HoldJobRequest& request, const Reply<pb::Job>& reply) {
  ChangeJob(call, "job.hold", request, reply,
            {.input_for = [](const pb::JobRecord& job) { return core::SetHeld{job.id(), true}; }});
  return {};
}

Status ReleaseJob(const ControlCall& call, const pb::ReleaseJobRequest& request,
                  const Reply<pb::Job>& reply) {
  ChangeJob(call, "job.release", request, reply,
            {.elements = Elements::kUnfinished,
             .input_for = [](const pb::JobRecord& job) { return core::SetHeld{job.id(), false}; }});
  return {};
}

Status UpdateJob(const ControlCall& call, const pb::UpdateJobRequest& request, const Reply<pb::Job>& reply) {
  if (const auto job = FindOwnJob(call, request.job());
      job.ok() && job->array() != 0 && job->state() == pb::JobState::PENDING) {
    return Error{ErrorCode::kConflict, Format("job {} waits on the terms of its array", core::LabelOf(*job)),
                 Format("change job {}", job->array())};
  }
  const auto amend = [request, by_admin = call.caller.admin](const pb::JobRecord& job) {
    core::Amend update{.job = job.id(), .by_admin = by_admin};
    if (request.has_priority()) update.priority = request.priority();
    if (request.has_time_limit_s()) update.time_limit_s = request.time_limit_s();
    if (request.has_reservation()) update.reservation = request.reservation();
    if (request.has_queue()) update.queue = request.queue();
    if (request.has_preemptible()) update.preemptible = request.preemptible();
    return update;
  };
  ChangeJob(call, "job.update", request, reply, {.input_for = amend});
  return {};
}

Status RequeueJob(const ControlCall& call, const pb::RequeueJobRequest& request,
                  const Reply<pb::Job>& reply) {
  const auto requeue_it = [call, request, reply](const Result<bool>&) {
    const auto input_for = [call, request](const pb::JobRecord& job) {
      core::Requeue requeue = ToRequeue(call.services.engine.store(), job, request.hold());
      requeue.by_itself = call.caller.job == job.id() || request.from_job() == core::LabelOf(job);
      return requeue;
    };
    ChangeJob(call, "job.requeue", request, reply,
              {.elements = Elements::kAll, .needs_start = true, .input_for = input_for});
  };
  // The tidying after its last run might remove the directories of its next.
  const auto job = FindJob(call, request.job());
  if (job.ok() && call.caller.Owns(*job) && (job->has_ended_at() || core::IsArray(*job)))
    MUSTER_TRY(ExpectNoReader(call.services.engine.uncommitted(), *job, true));
  const bool may_be_tidied =
      job.ok() && (core::IsArray(*job) || (job->has_ended_at() && !job->files_dir().empty()));
  may_be_tidied ? call.services.files.AwaitTidying(requeue_it) : requeue_it(true);
  return {};
}

Status NoteCheckpoint(const ControlCall& call, const pb::NoteCheckpointRequest& request,
                      const Reply<pb::NoteCheckpointResponse>& reply) {
  MUSTER_ASSIGN(const pb::JobRecord job, FindOwnJob(call, request.job()));
  MUSTER_TRY(call.services.engine.Apply(core::Checkpointed{job.id()}));
  return ReplyAfterCommit(call, Result<pb::NoteCheckpointResponse>(pb::NoteCheckpointResponse()), reply);
}

}  // namespace muster::scheduler

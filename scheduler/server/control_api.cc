#include "common/format.h"
#include "scheduler/server/api.h"
#include "scheduler/server/once.h"
#include "scheduler/server/views.h"

namespace muster::server {
namespace {

using InputFor = std::function<core::Input(const pb::JobRecord&)>;

// What a change does about arrays.
enum class Reach {
  // It goes to the job alone, which may be an element that has not started.
  kJob,
  // Also to each element of an array that is a job, as far as that can have it.
  kJobAndElements,
  // The same, but it means nothing to an element that has not started.
  kStartedOnes,
};

// Returns whether any took it.
Result<bool> ApplyToElements(Engine& engine, const pb::JobRecord& array, const InputFor& input_for) {
  MUSTER_ASSIGN(const std::vector<uint64_t> ids, engine.store().ElementIds(array.id(), 0, SIZE_MAX));
  bool any = false;
  for (const uint64_t id : ids) {
    MUSTER_ASSIGN(const pb::JobRecord element, engine.store().Job(id));
    any |= engine.Apply(input_for(element)).ok();
  }
  return any;
}

Result<uint64_t> Apply(Engine& engine, pb::JobRecord job, Reach reach, const InputFor& input_for) {
  if (job.id() == 0) {
    if (reach == Reach::kStartedOnes)
      return Error{ErrorCode::kConflict, Format("job {} has not started", core::LabelOf(job))};
    MUSTER_TRY(engine.Apply(core::Detach{job.array(), job.array_index()}));
    job = engine.state().jobs.at(engine.state().elements.at({job.array(), job.array_index()}));
  }
  bool any = false;
  if (core::IsArray(job) && reach != Reach::kJob) {
    MUSTER_ASSIGN(any, ApplyToElements(engine, job, input_for));
  }
  const Status applied = engine.Apply(input_for(job));
  if (!any) MUSTER_TRY(applied);
  return job.id();
}

Status Change(const Call& call, const auto& request, const Reply<pb::Job>& reply, Reach reach,
              const InputFor& input_for) {
  Engine& engine = call.services.engine;
  const auto apply = [&]() -> Result<uint64_t> {
    MUSTER_ASSIGN(pb::JobRecord job, EnterJob(call, request.job()));
    return Apply(engine, std::move(job), reach, input_for);
  };
  return Once(call, request.request_key(), request, apply,
              [&engine, reply](uint64_t id) { reply(CurrentView(engine.store(), id)); });
}

core::Requeue ToRequeue(const store::Store& store, const pb::JobRecord& job, bool hold) {
  core::Requeue requeue{job, hold};
  if (auto array = store.Job(job.array()); array.ok()) requeue.array = std::move(*array);
  for (const pb::Condition& condition : (requeue.array ? *requeue.array : job).conditions()) {
    if (auto other = store.Job(condition.job()); other.ok()) requeue.awaited.push_back(std::move(*other));
  }
  return requeue;
}

}  // namespace

Status CancelJob(const Call& call, const pb::CancelJobRequest& request, const Reply<pb::Job>& reply) {
  return Change(call, request, reply, Reach::kJob, [&](const pb::JobRecord& job) {
    return core::Cancel{job.id(),
                        request.has_exit_code() ? std::optional(request.exit_code()) : std::nullopt};
  });
}

Status SignalJob(const Call& call, const pb::SignalJobRequest& request, const Reply<pb::Job>& reply) {
  return Change(call, request, reply, Reach::kStartedOnes, [&](const pb::JobRecord& job) {
    return core::SendSignal{job.id(), request.signal(),
                            request.has_audience() ? std::optional(request.audience()) : std::nullopt};
  });
}

Status RemoveJob(const Call& call, const pb::RemoveJobRequest& request, const Reply<pb::Job>& reply) {
  return Change(call, request, reply, Reach::kJobAndElements,
                [](const pb::JobRecord& job) { return core::Remove{job}; });
}

Status HoldJob(const Call& call, const pb::HoldJobRequest& request, const Reply<pb::Job>& reply) {
  return Change(call, request, reply, Reach::kJob,
                [](const pb::JobRecord& job) { return core::SetHeld{job.id(), true}; });
}

Status ReleaseJob(const Call& call, const pb::ReleaseJobRequest& request, const Reply<pb::Job>& reply) {
  return Change(call, request, reply, Reach::kJobAndElements,
                [](const pb::JobRecord& job) { return core::SetHeld{job.id(), false}; });
}

Status UpdateJob(const Call& call, const pb::UpdateJobRequest& request, const Reply<pb::Job>& reply) {
  if (const auto job = EnterJob(call, request.job()); job.ok() && job->array() != 0) {
    return Error{ErrorCode::kConflict, Format("job {} waits on the terms of its array", core::LabelOf(*job)),
                 Format("change job {}", job->array())};
  }
  return Change(call, request, reply, Reach::kJob, [&](const pb::JobRecord& job) {
    core::Amend update{.job = job.id(), .by_admin = call.caller.admin};
    if (request.has_priority()) update.priority = request.priority();
    if (request.has_time_limit_s()) update.time_limit_s = request.time_limit_s();
    if (request.has_queue()) update.queue = request.queue();
    if (request.has_preemptible()) update.preemptible = request.preemptible();
    return update;
  });
}

Status RequeueJob(const Call& call, const pb::RequeueJobRequest& request, const Reply<pb::Job>& reply) {
  // Or the tidying after its last run might remove the directories of its next.
  call.services.files.AwaitTidying([call, request, reply](const Result<bool>&) {
    const Status changed = Change(call, request, reply, Reach::kStartedOnes, [&](const pb::JobRecord& job) {
      core::Requeue requeue = ToRequeue(call.services.engine.store(), job, request.hold());
      requeue.by_itself = call.caller.job == job.id() || request.from_job() == core::LabelOf(job);
      return requeue;
    });
    if (!changed.ok()) reply(changed.error());
  });
  return {};
}

}  // namespace muster::server

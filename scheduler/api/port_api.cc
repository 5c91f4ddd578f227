#include "scheduler/api/port_api.h"

#include "jobspec/model/spec.h"

namespace muster::scheduler {

Result<uint32_t> CurrentNumberOf(const core::State& state, const JobPort& port) {
  const auto job = state.jobs.find(port.job);
  if (job == state.jobs.end() || job->second.state() != pb::JobState::RUNNING)
    return Error{ErrorCode::kConflict, "the job is not running"};
  const auto& replicas = job->second.attempt().replicas();
  if (std::cmp_greater_equal(port.position, replicas.size()))
    return Invalid("the job has only " + Count(replicas.size(), "replica"));
  return jobspec::NamedPort(job->second.spec(), replicas[static_cast<int>(port.position)], port.name);
}

Status OpenPort(const PortCall& call, const pb::OpenPortRequest& request,
                const Reply<pb::OpenedPort>& reply) {
  MUSTER_ASSIGN(const pb::JobRecord job, FindOwnJob(call, request.job()));
  if (!call.caller.Owns(job))
    return Error{ErrorCode::kDenied, "only a job's owner opens its ports in a browser",
                 "use `muster forward`"};
  const JobPort port{job.id(), request.position(), Lower(request.name())};
  MUSTER_TRY(CurrentNumberOf(call.services.engine.uncommitted(), port));
  reply(call.services.open(call.caller, port));
  return {};
}

}  // namespace muster::scheduler

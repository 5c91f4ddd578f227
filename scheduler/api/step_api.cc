#include "scheduler/api/step_api.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/step_limits.h"

namespace muster::scheduler {
namespace {

// Of step 0, only rank 0 can have a terminal.
Result<pb::Step> FindStepWithIo(const store::Store& store, const pb::JobRecord& job, const pb::StepRef& ref) {
  if (ref.number() != 0) return FindStep(store, job, ref.attempt(), ref.number());
  if (!job.spec().pty()) return Invalid(Format("job {} has no terminal", core::LabelOf(job)));
  pb::Step step;
  const bool is_current = job.attempt().number() == ref.attempt();
  if (is_current && job.attempt().phase() >= pb::Attempt::STARTED) step.add_parts();
  if (job.has_ended_at() || job.attempt().number() > ref.attempt() ||
      (is_current && job.attempt().has_ended_at()))
    step.mutable_ended_at();
  return step;
}

}  // namespace

Status StartStep(const StepCall& call, const pb::StartStepRequest& request,
                 const Reply<pb::StartStepResponse>& reply) {
  Engine& engine = call.services.engine;
  MUSTER_ASSIGN(const pb::JobRecord job, FindOwnJob(call, request.job()));
  if (core::IsArray(job))
    return Invalid(Format("job {} is an array", job.id()), Format("name one element, as in {}_0", job.id()));
  if (job.id() == 0) return Error{ErrorCode::kConflict, Format("job {} has not started", core::LabelOf(job))};
  const auto apply = [&]() -> Result<uint64_t> {
    MUSTER_TRY(engine.disk().CheckRoom());
    core::StartStep input{job.id(), {}, request.step(), request.command()};
    if (request.has_attempt()) input.attempt = request.attempt();
    MUSTER_TRY(engine.Apply(std::move(input)));
    const pb::StepCommand& command = request.command();
    AuditIfOthers(engine, call.caller, job, "job.enter",
                  command.port() != 0 ? Format("port {}", command.port())
                  : command.has_remote()
                      ? Format("port {} of {}", command.remote().port(), command.remote().host())
                  : command.sftp()         ? "sftp"
                  : command.args().empty() ? "a shell"
                                           : Join(command.args(), " "));
    const pb::Attempt& attempt = engine.uncommitted().jobs.at(job.id()).attempt();
    return uint64_t{attempt.number()} << 32 | attempt.last_step();
  };
  const Millis timeout = call.services.step_io.attend_timeout();
  return ApplyOnce(
      call, request.request_key(), request, apply,
      [id = job.id(), timeout, reply](const Committed& committed, uint64_t made) {
        pb::StartStepResponse response;
        response.mutable_ref()->set_job(std::to_string(id));
        response.mutable_ref()->set_attempt(static_cast<uint32_t>(made >> 32));
        response.mutable_ref()->set_number(static_cast<uint32_t>(made));
        response.set_attend_timeout_ms(static_cast<uint32_t>(std::min<int64_t>(timeout.count(), UINT32_MAX)));
        const auto now = committed.store.Job(id);
        const auto step =
            now.ok() ? FindStep(committed.store, *now, response.ref().attempt(), response.ref().number())
                     : now.error();
        if (!step.ok()) return reply(step.error());
        *response.mutable_step() = *step;
        reply(std::move(response));
      });
}

Status SignalStep(const StepCall& call, const pb::SignalStepRequest& request,
                  const Reply<pb::SignalStepResponse>& reply) {
  const auto apply = [&]() -> Result<uint64_t> {
    MUSTER_ASSIGN(const pb::JobRecord job, FindOwnJob(call, request.step().job()));
    MUSTER_TRY(call.services.engine.Apply(
        core::SignalStep{job.id(), request.step().attempt(), request.step().number(), request.signal()}));
    AuditIfOthers(call.services.engine, call.caller, job, "job.signal",
                  Format("step {}", request.step().number()));
    return job.id();
  };
  return ApplyOnce(call, request.request_key(), request, apply,
                   [reply](const Committed&, uint64_t) { reply(pb::SignalStepResponse()); });
}

Status ExchangeStep(const StepCall& call, const pb::ExchangeStepRequest& request,
                    const Reply<pb::ExchangeResult>& reply) {
  if (request.exchange().input().size() > kMaxExchangeBytes)
    return Invalid(Format("an exchange has at most {} KiB of input", kMaxExchangeBytes >> 10));
  MUSTER_ASSIGN(const pb::JobRecord job, FindOwnJob(call, request.step().job()));
  MUSTER_ASSIGN(const pb::Step step, FindStepWithIo(call.services.engine.store(), job, request.step()));
  call.services.step_io.Attend(job.id(), step.number());
  if (request.has_exchange() && !step.has_ended_at()) {
    call.services.step_io.Exchange(job, step, request.exchange(), reply);
    return {};
  }
  pb::ExchangeResult result;
  result.set_input_offset(request.exchange().input_offset());
  result.set_input_closed(step.has_ended_at());
  result.set_output_ends(step.has_ended_at());
  reply(std::move(result));
  return {};
}

}  // namespace muster::scheduler

#include "scheduler/api/job_api.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/formats/job_settings.h"
#include "jobspec/model/spec.h"
#include "scheduler/core/admission.h"
#include "scheduler/views/recovery_views.h"
#include "scheduler/views/redaction.h"
#include "scheduler/views/views.h"

namespace muster::scheduler {
namespace {

constexpr uint32_t kShownAttempts = 20;

Status AddHistory(const store::Store& store, const pb::JobRecord& record, pb::Job& job) {
  const uint32_t newest = record.attempt().number();
  for (uint32_t number = newest - std::min(newest, kShownAttempts - 1); number < newest; ++number) {
    MUSTER_ASSIGN(*job.add_attempts(), store.PastAttempt(record.id(), number));
  }
  if (record.has_attempt()) *job.add_attempts() = record.attempt();
  MUSTER_ASSIGN(const std::vector<pb::Event> events, store.JobEvents(record.id()));
  job.mutable_events()->Assign(events.begin(), events.end());
  return {};
}

Status AddSteps(const store::Store& store, const pb::JobRecord& record, pb::Job& job) {
  constexpr uint32_t kShownSteps = 1000;
  const pb::Attempt& attempt = record.attempt();
  if (attempt.step_count() == 0) return {};
  std::map<uint32_t, pb::Step> steps;
  MUSTER_ASSIGN(std::vector<pb::StepRecord> records,
                store.Steps(record.id(), attempt.number(),
                            attempt.last_step() - std::min(attempt.last_step(), kShownSteps - 1)));
  for (pb::StepRecord& step : records) steps[step.number()] = std::move(*step.mutable_ended());
  for (const pb::Step& step : attempt.steps()) steps[step.number()] = step;
  for (auto& [number, step] : steps) {
    if (step.kind() == pb::Step::EXEC || step.kind() == pb::Step::SRUN) *job.add_steps() = std::move(step);
  }
  return {};
}

Result<pb::Payload> PayloadOf(const store::Store& store, const pb::JobRecord& job) {
  return store.Payload(job.id() != 0 ? job.id() : job.array());
}

void ReplyWithLastLines(JobFiles& files, pb::Job job, const Reply<pb::Job>& reply) {
  const auto failed = std::ranges::find(job.attempts(), job.failure().attempt(), &pb::Attempt::number);
  if (!job.failure().has_rank() || failed == job.attempts().end()) return reply(std::move(job));
  const auto replica = std::ranges::find(failed->replicas(), job.failure().replica(), &pb::Replica::name);
  if (replica != failed->replicas().end() && !replica->error_output().empty()) {
    job.mutable_failure()->set_log_tail(replica->error_output());
    return reply(std::move(job));
  }
  files.ReadLastLines(
      files.LogPath(job.number(), *failed, job.failure().rank()),
      [job, reply](const Result<std::string>& lines) mutable {
        job.mutable_failure()->set_log_tail(lines.ok() ? *lines : Printable(lines.error().message));
        reply(std::move(job));
      });
}

Status ShowJob(const JobCall& call, const pb::JobRecord& record, bool brief, const Reply<pb::Job>& reply) {
  pb::Job job = ViewOf(record);
  if (!brief) MUSTER_TRY(AddHistory(call.services.engine.store(), record, job));
  if (!brief) MUSTER_TRY(AddSteps(call.services.engine.store(), record, job));
  AddRecoveries(call.services.engine.uncommitted(), job);
  AddLiveUsage(call.services.engine.uncommitted(), record.attempt().uid(), job);
  call.services.queue_forecast.Annotate(job);
  call.services.rounds.Annotate(job);
  call.services.unsent_files.Annotate(job);
  call.services.drain.Annotate(job);
  if (brief || !call.caller.MayAccess(record)) {
    reply(ViewFor(call.caller, record, std::move(job)));
    return {};
  }
  if (const auto payload = PayloadOf(call.services.engine.store(), record); payload.ok()) {
    if (payload->has_git()) *job.mutable_provenance()->mutable_git() = payload->git();
    if (payload->has_pins()) job.mutable_provenance()->set_rerun_of(payload->pins().job());
  }
  call.services.metrics.ReadSummary(record, [&files = call.services.files, job, reply](
                                                const Result<pb::MetricList>& list,
                                                const Software& software) mutable {
    job.mutable_provenance()->mutable_packages()->insert(software.packages.begin(), software.packages.end());
    job.mutable_provenance()->mutable_built_packages()->insert(software.built.begin(), software.built.end());
    if (!software.image_digest.empty()) job.mutable_provenance()->set_image_digest(software.image_digest);
    // A log that cannot be read must not hide the rest. GetMetrics tells of it.
    if (list.ok()) *job.mutable_metrics() = list->metrics();
    if (list.ok()) AddFirstSteps(*list, job);
    if (list.ok() && list->has_damage()) job.set_metrics_damage(list->damage());
    ReplyWithLastLines(files, std::move(job), reply);
  });
  return {};
}

// Calls `use` with the job, and first has its expected start brought up to date if it waits in the queue.
Status WithForecast(const JobCall& call, const std::string& reference,
                    const std::function<Status(const pb::JobRecord&)>& use,
                    const std::function<void(const Error&)>& on_error) {
  MUSTER_ASSIGN(const pb::JobRecord record, FindJob(call, reference));
  if (call.services.engine.uncommitted().policy.queue_state().GroupOf(record.id()) == nullptr)
    return use(record);
  call.services.queue_forecast.WhenFresh([id = record.id(), use, on_error](const Committed& committed) {
    const auto now = committed.store.Job(id);
    if (const Status used = now.ok() ? use(*now) : now.error(); !used.ok()) on_error(used.error());
  });
  return {};
}

}  // namespace

Status GetJob(const JobCall& call, const pb::GetJobRequest& request, const Reply<pb::Job>& reply) {
  const auto show = [call, brief = request.brief(), reply](const pb::JobRecord& record) {
    return ShowJob(call, record, brief, reply);
  };
  return WithForecast(call, request.job(), show, reply);
}

Status GetScript(const JobCall& call, const pb::GetScriptRequest& request, const Reply<pb::Script>& reply) {
  MUSTER_ASSIGN(const pb::JobRecord record, FindOwnJob(call, request.job()));
  MUSTER_ASSIGN(const pb::Payload payload, PayloadOf(call.services.engine.store(), record));
  if (payload.script().empty())
    return Invalid(Format("job {} has a command, and no script", core::LabelOf(record)));
  pb::Script script;
  script.set_text(payload.script());
  reply(std::move(script));
  return {};
}

Status GetPayload(const JobCall& call, const pb::GetPayloadRequest& request,
                  const Reply<pb::Payload>& reply) {
  MUSTER_ASSIGN(const pb::JobRecord record, FindOwnJob(call, request.job()));
  if (!call.caller.Owns(record))
    return Error{ErrorCode::kDenied, Format("job {} is {}'s", core::LabelOf(record), record.user()),
                 "only its owner may have its variables"};
  reply(PayloadOf(call.services.engine.store(), record));
  return {};
}

Status GetMetrics(const JobCall& call, const pb::GetMetricsRequest& request,
                  const Reply<pb::MetricList>& reply) {
  MUSTER_ASSIGN(const pb::JobRecord record, FindOwnJob(call, request.job()));
  if (core::IsArray(record))
    return Invalid(Format("job {} is an array", record.id()),
                   Format("name one element, as in {}_0", record.id()));
  const std::vector<std::string> names(request.names().begin(), request.names().end());
  if (names.size() > metrics::kMaxNames)
    return Invalid(Format("ask for at most {} metrics by name", metrics::kMaxNames));
  call.services.metrics.Read(
      record, names.empty() ? std::nullopt : std::optional(names), [reply](Result<pb::MetricList> list) {
        if (list.ok()) {
          auto& all = *list->mutable_metrics();
          all.erase(std::remove_if(all.begin(), all.end(),
                                   [](const pb::Metric& each) { return each.points().empty(); }),
                    all.end());
        }
        reply(std::move(list));
      });
  return {};
}

Status GetSettings(const JobCall& call, const pb::GetSettingsRequest& request,
                   const Reply<pb::JobSettings>& reply) {
  MUSTER_TRY(FindOwnJob(call, request.job()));
  pb::GetJobRequest whole;
  whole.set_job(request.job());
  return GetJob(call, whole, [reply](const Result<pb::Job>& job) {
    if (!job.ok()) return reply(job.error());
    const jobspec::NamedValues settings = jobspec::RunSettings(*job);
    pb::JobSettings response;
    response.mutable_settings()->insert(settings.begin(), settings.end());
    reply(std::move(response));
  });
}

Status GetStacks(const JobCall& call, const pb::GetStacksRequest& request, const Reply<pb::Stacks>& reply) {
  MUSTER_ASSIGN(const pb::JobRecord record, FindOwnJob(call, request.job()));
  if (record.state() == pb::JobState::RUNNING && !core::IsArray(record))
    return call.services.stack_collector.Start(record, reply);
  if (!record.attempt().has_stacks()) {
    return Error{ErrorCode::kConflict,
                 Format("job {} has no processes, and its last attempt did not stall", core::LabelOf(record)),
                 "name a job that runs"};
  }
  reply(record.attempt().stacks());
  return {};
}

Status ExplainJob(const JobCall& call, const pb::ExplainJobRequest& request,
                  const Reply<pb::Explanation>& reply) {
  const auto explain = [call, reply](const pb::JobRecord& record) {
    return ShowJob(call, record, record.state() == pb::JobState::PENDING,
                   [call, reply](const Result<pb::Job>& job) {
                     job.ok() ? call.services.queue_forecast.Explain(*job, reply) : reply(job.error());
                   });
  };
  // By then the policy has seen all that has arrived.
  call.services.engine.ReadInTurn([call, request, explain, reply](const Committed&) {
    if (const Status found = WithForecast(call, request.job(), explain, reply); !found.ok())
      reply(found.error());
  });
  return {};
}

Status TestJob(const JobCall& call, const pb::SubmitJobRequest& request,
               const Reply<pb::TestJobResponse>& reply) {
  call.services.engine.ReadInTurn([call, request, reply](const Committed& committed) {
    auto submit = ToSubmit(call.services.engine, call.caller.user, request.spec(), request.payload());
    if (submit.ok()) submit->any_priority = call.caller.admin;
    const Status admitted = submit.ok() ? core::Admit(committed.state, *submit) : submit.error();
    admitted.ok() ? call.services.queue_forecast.Test(call.caller.user, submit->spec, reply)
                  : reply(admitted.error().At("the job would be refused"));
  });
  return {};
}

}  // namespace muster::scheduler

#include <algorithm>

#include "common/format.h"
#include "common/text.h"
#include "jobspec/model/advice.h"
#include "jobspec/model/spec.h"
#include "scheduler/server/once.h"
#include "scheduler/server/views.h"

namespace muster::server {
namespace {

constexpr uint32_t kMaxPageJobs = 1000;
constexpr size_t kMaxPageBytes = size_t{4} << 20;
// How many records one page may look at, whether or not they match.
constexpr size_t kMaxPageScan = 5000;
constexpr uint32_t kShownAttempts = 20;

bool Matches(const pb::JobRecord& job, const pb::ListJobsRequest& filter, const Caller& caller) {
  const std::string& user = filter.mine() && filter.user().empty() ? caller.user : filter.user();
  const auto passes = [](const std::string& wanted, const std::string& actual) {
    return wanted.empty() || wanted == actual;
  };
  return passes(user, job.user()) && passes(filter.project(), job.spec().project()) &&
         passes(filter.name(), job.spec().name()) &&
         (filter.states().empty() || std::ranges::count(filter.states(), job.state()) != 0);
}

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

// Of one that has been removed, only the id is left.
Result<pb::Job> CurrentView(const store::Store& store, uint64_t id) {
  auto record = store.Job(id);
  if (record.ok()) return ViewOf(std::move(*record));
  if (record.error().code != ErrorCode::kNotFound) return record.error();
  pb::Job gone;
  gone.set_id(std::to_string(id));
  return gone;
}

// `input_for` makes the core's input from the job's record.
Status Change(const Call& call, const auto& request, const Reply<pb::Job>& reply, auto input_for) {
  Engine& engine = call.services.engine;
  const auto apply = [&]() -> Result<uint64_t> {
    MUSTER_ASSIGN(const pb::JobRecord job, FindJob(call, request.job()));
    MUSTER_TRY(engine.Apply(input_for(job)));
    return job.id();
  };
  return Once(call, request.request_key(), request, apply,
              [&engine, reply](uint64_t id) { reply(CurrentView(engine.store(), id)); });
}

}  // namespace

Result<pb::JobRecord> FindJob(const Call& call, const std::string& reference) {
  const store::Store& store = call.services.engine.store();
  const std::optional<uint64_t> id = ParseDigits(reference);
  auto job = id ? store.Job(*id) : store.NewestJobNamed(call.caller.user, reference);
  if (job.ok() || job.error().code != ErrorCode::kNotFound) return job;
  return Error{ErrorCode::kNotFound,
               id ? Format("there is no job {}", *id) : "you have no job named " + Quoted(reference),
               "`muster queue --all` lists the jobs"};
}

Status SubmitJob(const Call& call, const pb::SubmitJobRequest& request,
                 const Reply<pb::SubmitJobResponse>& reply) {
  Engine& engine = call.services.engine;
  const auto apply = [&]() -> Result<uint64_t> {
    MUSTER_TRY(engine.disk().CheckRoom());
    MUSTER_TRY(engine.Apply(core::Submit{call.caller.user, request.spec(), request.payload()}));
    return engine.state().cluster.last_job();
  };
  // The environment is no part of what makes it the same request: a shell's differs from run to run.
  return Once(call, request.request_key(), request.spec(), apply, [&engine, reply](uint64_t id) {
    auto job = CurrentView(engine.store(), id);
    if (!job.ok()) return reply(job.error());
    pb::SubmitJobResponse response;
    for (std::string& warning : jobspec::KnownMistakes(job->spec())) {
      response.add_warnings(std::move(warning));
    }
    *response.mutable_job() = std::move(*job);
    reply(std::move(response));
  });
}

Status GetJob(const Call& call, const pb::GetJobRequest& request, const Reply<pb::Job>& reply) {
  MUSTER_ASSIGN(const pb::JobRecord record, FindJob(call, request.job()));
  pb::Job job = ViewOf(record);
  if (!request.brief()) MUSTER_TRY(AddHistory(call.services.engine.store(), record, job));
  const auto failed = std::ranges::find(job.attempts(), job.failure().attempt(), &pb::Attempt::number);
  if (!job.has_failure() || failed == job.attempts().end()) {
    reply(std::move(job));
    return {};
  }
  JobFiles& files = call.services.files;
  files.ReadLastLines(
      files.LogPath(record.id(), *failed, job.failure().rank()),
      [job, reply](const Result<std::string>& lines) mutable {
        job.mutable_failure()->set_log_tail(lines.ok() ? *lines : Printable(lines.error().message));
        reply(std::move(job));
      });
  return {};
}

Status ListJobs(const Call& call, const pb::ListJobsRequest& request,
                const Reply<pb::ListJobsResponse>& reply) {
  const store::Store& store = call.services.engine.store();

  const auto after = request.page_token().empty() ? 0 : ParseDigits(request.page_token());
  if (!after) return Invalid(Quoted(request.page_token()) + " is not a page token");
  const uint32_t page_size =
      request.page_size() == 0 ? kMaxPageJobs : std::min(request.page_size(), kMaxPageJobs);
  const auto is_final = [](int state) { return jobspec::IsFinal(static_cast<pb::JobState::Value>(state)); };
  const bool all = request.all() || std::ranges::any_of(request.states(), is_final);
  MUSTER_ASSIGN(
      const std::vector<uint64_t> ids,
      store.JobIds(all ? store::Store::Which::kAll : store::Store::Which::kUnfinished, *after, kMaxPageScan));
  pb::ListJobsResponse response;
  size_t bytes = 0;
  size_t seen = 0;
  while (seen < ids.size() && std::cmp_less(response.jobs_size(), page_size) && bytes < kMaxPageBytes) {
    MUSTER_ASSIGN(pb::JobRecord job, store.Job(ids[seen++]));
    bytes += job.ByteSizeLong();
    if (Matches(job, request, call.caller)) *response.add_jobs() = ViewOf(std::move(job));
  }
  if (seen < ids.size() || seen == kMaxPageScan) response.set_next_page_token(std::to_string(ids[seen - 1]));
  reply(std::move(response));
  return {};
}

Status CancelJob(const Call& call, const pb::CancelJobRequest& request, const Reply<pb::Job>& reply) {
  return Change(call, request, reply, [](const pb::JobRecord& job) { return core::Cancel{job.id()}; });
}

Status SignalJob(const Call& call, const pb::SignalJobRequest& request, const Reply<pb::Job>& reply) {
  return Change(call, request, reply,
                [&](const pb::JobRecord& job) { return core::SendSignal{job.id(), request.signal()}; });
}

Status RemoveJob(const Call& call, const pb::RemoveJobRequest& request, const Reply<pb::Job>& reply) {
  return Change(call, request, reply, [](const pb::JobRecord& job) { return core::Remove{job}; });
}

Status HoldJob(const Call& call, const pb::HoldJobRequest& request, const Reply<pb::Job>& reply) {
  return Change(call, request, reply, [](const pb::JobRecord& job) { return core::SetHeld{job.id(), true}; });
}

Status ReleaseJob(const Call& call, const pb::ReleaseJobRequest& request, const Reply<pb::Job>& reply) {
  return Change(call, request, reply,
                [](const pb::JobRecord& job) { return core::SetHeld{job.id(), false}; });
}

Status RequeueJob(const Call& call, const pb::RequeueJobRequest& request, const Reply<pb::Job>& reply) {
  // Or the tidying after its last run might remove the directories of its next.
  call.services.files.AwaitTidying([call, request, reply](const Result<bool>&) {
    const Status changed = Change(
        call, request, reply, [&](const pb::JobRecord& job) { return core::Requeue{job, request.hold()}; });
    if (!changed.ok()) reply(changed.error());
  });
  return {};
}

}  // namespace muster::server

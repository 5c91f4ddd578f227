#include <algorithm>

#include "common/format.h"
#include "common/job_dirs.h"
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
    MUSTER_ASSIGN(const pb::JobRecord job, EnterJob(call, request.job()));
    MUSTER_TRY(engine.Apply(input_for(job)));
    return job.id();
  };
  return Once(call, request.request_key(), request, apply,
              [&engine, reply](uint64_t id) { reply(CurrentView(engine.store(), id)); });
}

Status AddCheckpoint(const Call& call, core::Submit& submit) {
  MUSTER_ASSIGN(const pb::JobRecord source, FindJob(call, submit.spec.resume_from()));
  if (source.user() != call.caller.user) {
    return Error{ErrorCode::kDenied, Format("job {} is {}'s", source.id(), source.user())};
  }
  submit.spec.set_resume_from(std::to_string(source.id()));
  if (!source.files_dir().empty()) {
    submit.resume_dir = CheckpointDir(source.files_dir());
  } else if (source.checkpoint_tree().empty()) {
    return Invalid(Format("job {} has published no checkpoint", source.id()),
                   "a job does so by renaming a file in MUSTER_CHECKPOINT_DIR, or with `muster checkpoint`");
  } else {
    submit.resume_tree = source.checkpoint_tree();
  }
  return {};
}

Result<core::Submit> ToSubmit(const Call& call, const pb::SubmitJobRequest& request) {
  MUSTER_TRY(call.services.engine.disk().CheckRoom());
  core::Submit submit{call.caller.user, request.spec(), request.payload()};
  for (const pb::RoleSpec& role : submit.spec.roles()) {
    for (const std::string& name : jobspec::SecretsOf(role)) {
      const auto secret = FindSecret(call, name);
      if (!secret.ok()) return Invalid("job not submitted: " + secret.error().message, secret.error().hint);
    }
  }
  if (submit.spec.resume_from().empty()) return submit;
  if (const Status added = AddCheckpoint(call, submit); !added.ok()) return added.error().At("resume_from");
  return submit;
}

// The environment and the files are no part of what makes it the same request: they differ from run to run.
pb::JobSpec Essence(pb::JobSpec spec) {
  spec.clear_snapshot();
  for (pb::RoleSpec& role : *spec.mutable_roles()) role.clear_image_tree();
  return spec;
}

Status Submit(const Call& call, const pb::SubmitJobRequest& request, const Result<core::Submit>& submit,
              const Reply<pb::SubmitJobResponse>& reply) {
  Engine& engine = call.services.engine;
  const auto apply = [&]() -> Result<uint64_t> {
    MUSTER_TRY(submit);
    MUSTER_TRY(engine.Apply(*submit));
    return engine.state().cluster.last_job();
  };
  return Once(call, request.request_key(), Essence(request.spec()), apply, [&engine, reply](uint64_t id) {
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

Result<pb::JobRecord> EnterJob(const Call& call, const std::string& reference) {
  auto job = FindJob(call, reference);
  if (!job.ok() || call.caller.MayEnter(job->user())) return job;
  return Error{ErrorCode::kDenied, Format("job {} is {}'s", job->id(), job->user()),
               "only its owner and administrators may do this"};
}

Status SubmitJob(const Call& call, const pb::SubmitJobRequest& request,
                 const Reply<pb::SubmitJobResponse>& reply) {
  Result<core::Submit> submit = ToSubmit(call, request);
  std::vector<std::string> trees = jobspec::TreesOf(request.spec());
  if (submit.ok() && !submit->resume_tree.empty()) trees.push_back(submit->resume_tree);
  if (!submit.ok() || trees.empty()) return Submit(call, request, submit, reply);
  call.services.blobs.WithTrees(call.caller.user, trees, [call, request, submit, reply](const Status& whole) {
    const Status submitted = Submit(call, request, whole.ok() ? submit : whole.error(), reply);
    if (!submitted.ok()) reply(submitted.error());
  });
  return {};
}

Status GetJob(const Call& call, const pb::GetJobRequest& request, const Reply<pb::Job>& reply) {
  MUSTER_ASSIGN(const pb::JobRecord record, FindJob(call, request.job()));
  pb::Job job = ViewOf(record);
  if (!request.brief()) MUSTER_TRY(AddHistory(call.services.engine.store(), record, job));
  AddLiveUsage(call.services.engine.state(), record.attempt().uid(), job);
  if (!call.caller.MayEnter(job.user())) {
    reply(Public(std::move(job)));
    return {};
  }
  const auto failed = std::ranges::find(job.attempts(), job.failure().attempt(), &pb::Attempt::number);
  if (!job.has_failure() || failed == job.attempts().end()) {
    reply(std::move(job));
    return {};
  }
  const auto replica = std::ranges::find(failed->replicas(), job.failure().replica(), &pb::Replica::name);
  if (replica != failed->replicas().end() && !replica->error_output().empty()) {
    job.mutable_failure()->set_log_tail(replica->error_output());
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
    if (!Matches(job, request, call.caller)) continue;
    pb::Job view = ViewOf(std::move(job));
    *response.add_jobs() = call.caller.MayEnter(view.user()) ? std::move(view) : Public(std::move(view));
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

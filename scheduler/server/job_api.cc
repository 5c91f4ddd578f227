#include <algorithm>

#include "common/format.h"
#include "common/job_dirs.h"
#include "common/text.h"
#include "jobspec/model/advice.h"
#include "jobspec/model/array.h"
#include "jobspec/model/dependency.h"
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

// One that has not started is made up from its array.
Result<pb::JobRecord> FindElement(const store::Store& store, jobspec::ElementId id) {
  auto element = store.Element(id.array, id.index);
  if (!IsMissing(element)) return element;
  MUSTER_ASSIGN(pb::JobRecord job, store.Job(id.array));
  const auto position =
      core::IsArray(job) ? jobspec::ParseArray(job.spec().array())->PositionOf(id.index) : std::nullopt;
  const char byte = position ? job.elements()[*position] : '\0';
  if (byte != jobspec::element::kUnstarted && byte != jobspec::element::kSkipped) return element;
  job.clear_id();
  job.clear_elements();
  job.clear_started_at();
  job.set_array(id.array);
  job.set_array_index(id.index);
  if (byte == jobspec::element::kUnstarted) return job;
  core::SetState(job, pb::JobState::CANCELLED, pb::Reason::CANCELLED, "cancelled");
  job.set_exit_code(jobspec::kStoppedExitCode);
  if (!job.has_ended_at()) *job.mutable_ended_at() = job.submitted_at();
  return job;
}

// The core finds what is wrong with the text.
Status AddAwaited(const Call& call, core::Submit& submit) {
  const auto dependency = jobspec::ParseDependency(submit.spec.dependency());
  if (!dependency.ok()) return {};
  for (const jobspec::Dependency::Term& term : dependency->terms) {
    auto job = term.job.empty() ? pb::JobRecord() : FindJob(call, term.job);
    if (!job.ok()) return Invalid("job not submitted: dependency: " + job.error().message, job.error().hint);
    submit.awaited.push_back(std::move(*job));
  }
  return {};
}

Status AddCheckpoint(const Call& call, core::Submit& submit) {
  MUSTER_ASSIGN(const pb::JobRecord source, FindJob(call, submit.spec.resume_from()));
  if (source.user() != call.caller.user) {
    return Error{ErrorCode::kDenied, Format("job {} is {}'s", source.id(), source.user())};
  }
  submit.spec.set_resume_from(core::LabelOf(source));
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
  MUSTER_TRY(AddAwaited(call, submit));
  if (submit.spec.resume_from().empty()) return submit;
  if (const Status added = AddCheckpoint(call, submit); !added.ok()) return added.error().At("resume_from");
  return submit;
}

// The environment and the files are no part of what makes it the same request: they differ from run to run.
pb::JobSpec Essence(pb::JobSpec spec) {
  spec.clear_snapshot();
  spec.clear_modules();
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
  const auto element = jobspec::ParseElementId(reference);
  auto job = element ? FindElement(store, *element)
             : id    ? store.Job(*id)
                     : store.NewestJobNamed(call.caller.user, reference);
  if (job.ok() || job.error().code != ErrorCode::kNotFound) return job;
  return Error{ErrorCode::kNotFound,
               id || element ? "there is no job " + reference : "you have no job named " + Quoted(reference),
               "`muster queue --all` lists the jobs"};
}

Result<pb::JobRecord> EnterJob(const Call& call, const std::string& reference) {
  auto job = FindJob(call, reference);
  if (!job.ok() || call.caller.MayEnter(job->user())) return job;
  return Error{ErrorCode::kDenied, Format("job {} is {}'s", core::LabelOf(*job), job->user()),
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
  if (!request.brief()) MUSTER_TRY(AddSteps(call.services.engine.store(), record, job));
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
  // With an array, the page token is an index.
  const bool by_index = !request.array().empty();
  MUSTER_ASSIGN(const pb::JobRecord array, by_index ? FindJob(call, request.array()) : pb::JobRecord());
  const auto which = all ? store::Store::Which::kAll : store::Store::Which::kUnfinished;
  MUSTER_ASSIGN(const std::vector<uint64_t> ids, by_index ? store.ElementIds(array.id(), *after, kMaxPageScan)
                                                          : store.JobIds(which, *after, kMaxPageScan));
  uint64_t next = 0;
  pb::ListJobsResponse response;
  size_t bytes = 0;
  size_t seen = 0;
  while (seen < ids.size() && std::cmp_less(response.jobs_size(), page_size) && bytes < kMaxPageBytes) {
    MUSTER_ASSIGN(pb::JobRecord job, store.Job(ids[seen++]));
    bytes += job.ByteSizeLong();
    next = by_index ? job.array_index() + 1 : job.id();
    if (!Matches(job, request, call.caller) || (!all && job.has_ended_at())) continue;
    pb::Job view = ViewOf(std::move(job));
    *response.add_jobs() = call.caller.MayEnter(view.user()) ? std::move(view) : Public(std::move(view));
  }
  if (seen < ids.size() || seen == kMaxPageScan) response.set_next_page_token(std::to_string(next));
  reply(std::move(response));
  return {};
}

}  // namespace muster::server

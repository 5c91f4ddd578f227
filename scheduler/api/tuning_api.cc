#include "scheduler/api/tuning_api.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/model/spec.h"
#include "jobspec/search/validation.h"
#include "scheduler/core/admission.h"
#include "scheduler/data/data_sources.h"
#include "scheduler/views/experiment_views.h"

namespace muster::scheduler {
namespace {

constexpr size_t kMaxExperimentsPerUser = 1000;
constexpr uint32_t kMaxShownTrials = 200;
constexpr size_t kRecordsPerPage = 500;
constexpr size_t kBytesPerPage = size_t{2} << 20;

Error NoExperiment(const std::string& reference) {
  return {ErrorCode::kNotFound,
          ParseDigits(reference) ? "there is no experiment " + reference
                                 : "you have no experiment named " + Quoted(reference),
          "`muster tune list` lists them"};
}

Result<pb::ExperimentRecord> FindOwnExperiment(const TuningCall& call, const std::string& reference) {
  const store::Store& store = call.services.engine.store();
  std::optional<uint64_t> id = ParseDigits(reference);
  if (!id) {
    MUSTER_ASSIGN(const auto names, store.ExperimentNames(call.caller.user));
    for (const auto& [each, name] : names)
      id = name == reference && each >= call.caller.first_job ? each : id;
  }
  auto record = store.Experiment(id.value_or(0));
  if (IsMissing(record)) return NoExperiment(reference);
  if (!record.ok() || call.caller.MayAccess(record->user(), record->id())) return record;
  return Error{ErrorCode::kDenied, Format("experiment {} is {}'s", record->id(), record->user()),
               "only its owner and administrators may do this"};
}

// Of one that has been removed, only the id is left.
Answer AnswerWithExperiment(const Reply<pb::Experiment>& reply) {
  return [reply](const Committed& committed, uint64_t id) {
    const auto record = committed.store.Experiment(id);
    if (!IsMissing(record))
      return reply(record.ok() ? ExperimentView(committed, *record, true) : record.error());
    pb::Experiment gone;
    gone.set_id(std::to_string(id));
    reply(gone);
  };
}

// Answers once the last slice of the experiment's jobs has been cancelled or removed.
Answer AnswerWhenDone(const TuningServices& services, const Reply<pb::Experiment>& reply) {
  return [&services, reply](const Committed& committed, uint64_t id) {
    const tuning::Study* study = services.experiments.Find(id);
    if (study == nullptr || !study->has_jobs_left()) return AnswerWithExperiment(reply)(committed, id);
    services.engine.WhenCommitted(
        [&services, reply, id](const Committed& later) { AnswerWhenDone(services, reply)(later, id); });
  };
}

// A trial must be a job that the cluster would take now.
Result<pb::JobSpec> AdmitExperiment(const TuningCall& call, const pb::SubmitExperimentRequest& request) {
  const Engine& engine = call.services.engine;
  pb::JobSpec spec = request.spec();
  jobspec::ApplyDefaults(spec);
  MUSTER_TRY(jobspec::CompleteSearch(*spec.mutable_tune()));
  MUSTER_TRY(jobspec::ValidateExperiment(spec, request.payload()));
  MUSTER_ASSIGN(const auto names, engine.store().ExperimentNames(call.caller.user));
  if (names.size() >= kMaxExperimentsPerUser) {
    return Error{ErrorCode::kConflict,
                 Format("{} has the limit of {} experiments", call.caller.user, kMaxExperimentsPerUser),
                 "remove some with `muster tune rm`"};
  }
  pb::JobSpec sample = spec;
  pb::Payload payload = request.payload();
  jobspec::FillSample(sample, payload);
  MUSTER_ASSIGN(core::Submit submit,
                ToSubmit(engine, call.caller.user, std::move(sample), std::move(payload)));
  submit.any_priority = call.caller.admin;
  MUSTER_TRY(core::Admit(engine.uncommitted(), submit));
  // A name may come to stand for another job.
  spec.set_resume_from(submit.spec.resume_from());
  return spec;
}

Status CreateExperiment(const TuningCall& call, const pb::SubmitExperimentRequest& request,
                        const Status& whole, const Reply<pb::Experiment>& reply) {
  const auto apply = [&]() -> Result<uint64_t> {
    const auto spec = whole.ok() ? AdmitExperiment(call, request) : whole.error();
    if (!spec.ok()) return spec.error().At("experiment not submitted");
    return call.services.experiments.Create(call.caller.user, *spec, request.payload());
  };
  return ApplyOnce(call, request.request_key(), SpecForDigest(request.spec()), apply,
                   AnswerWithExperiment(reply));
}

Status ChangeExperiment(const TuningCall& call, const auto& request, const Reply<pb::Experiment>& reply,
                        const std::function<Status(uint64_t)>& change) {
  const auto apply = [&]() -> Result<uint64_t> {
    MUSTER_ASSIGN(const pb::ExperimentRecord record, FindOwnExperiment(call, request.experiment()));
    MUSTER_TRY(change(record.id()));
    auto shown = request;
    shown.clear_experiment();
    shown.clear_request_key();
    if (!call.caller.Owns(record.user(), record.id()))
      Audit(call.services.engine, call.caller,
            {"experiment.change", std::to_string(record.id()),
             Format("{} {}", request.GetDescriptor()->name(), shown.ShortDebugString()), record.user()});
    return record.id();
  };
  return ApplyOnce(call, request.request_key(), request, apply, AnswerWhenDone(call.services, reply));
}

Result<pb::Experiment> ViewWithTrials(const Committed& committed, const Experiments& experiments, uint64_t id,
                                      uint32_t count) {
  const auto record = committed.store.Experiment(id);
  if (!record.ok()) return IsMissing(record) ? NoExperiment(std::to_string(id)) : record.error();
  MUSTER_ASSIGN(pb::Experiment view, ExperimentView(committed, *record, true));
  MUSTER_ASSIGN(std::vector<pb::TrialRecord> trials,
                CurrentTrials(committed.store, experiments.Find(id), id, 0, count > 0 ? SIZE_MAX : 0));
  const pb::Search& search = record->spec().tune();
  std::ranges::sort(
      trials, [&](const auto& one, const auto& other) { return tuning::RanksAbove(search, one, other); });
  // Unfinished trials may take half of `count`, and more if too few have finished.
  uint32_t unfinished_room = std::min(
      record->counts().unfinished(),
      std::max(count / 2, count - std::min(count, record->counts().total() - record->counts().unfinished())));
  uint32_t finished_room = count - unfinished_room;
  for (const pb::TrialRecord& trial : trials) {
    uint32_t& room = trial.has_ended_at() ? finished_room : unfinished_room;
    if (room == 0) continue;
    --room;
    *view.add_trials() = TrialView(committed, search, trial);
  }
  return view;
}

Result<uint64_t> ParsePageToken(const std::string& token) {
  const auto after = token.empty() ? 0 : ParseDigits(token);
  if (!after) return Invalid(Quoted(token) + " is not a page token");
  return *after;
}

Result<pb::ListExperimentsResponse> PageOfExperiments(const Committed& committed, const Caller& caller,
                                                      const pb::ListExperimentsRequest& request) {
  MUSTER_ASSIGN(const uint64_t after, ParsePageToken(request.page_token()));
  MUSTER_ASSIGN(const std::vector<uint64_t> ids, committed.store.ExperimentIds(after, kRecordsPerPage));
  pb::ListExperimentsResponse response;
  size_t seen = 0;
  for (size_t bytes = 0; seen < ids.size() && bytes < kBytesPerPage; ++seen) {
    MUSTER_ASSIGN(const pb::ExperimentRecord record, committed.store.Experiment(ids[seen]));
    bytes += record.ByteSizeLong();
    if ((!request.all_users() && !caller.Owns(record.user(), record.id())) ||
        (!request.name().empty() && request.name() != record.spec().name()))
      continue;
    MUSTER_ASSIGN(*response.add_experiments(),
                  ExperimentView(committed, record, caller.MayAccess(record.user(), record.id())));
  }
  if (seen < ids.size() || seen == kRecordsPerPage)
    response.set_next_page_token(std::to_string(ids[seen - 1]));
  return response;
}

Result<pb::ListTrialsResponse> PageOfTrials(const Committed& committed, const Experiments& experiments,
                                            const pb::ExperimentRecord& record,
                                            const pb::ListTrialsRequest& request) {
  MUSTER_ASSIGN(uint64_t last, ParsePageToken(request.page_token()));
  MUSTER_ASSIGN(
      const std::vector<pb::TrialRecord> trials,
      CurrentTrials(committed.store, experiments.Find(record.id()), record.id(), last, kRecordsPerPage));
  pb::ListTrialsResponse response;
  size_t bytes = 0;
  for (auto trial = trials.begin(); trial != trials.end() && bytes < kBytesPerPage; ++trial) {
    bytes += (*response.add_trials() = TrialView(committed, record.spec().tune(), *trial)).ByteSizeLong();
    last = trial->number();
  }
  if (last < record.counts().total()) response.set_next_page_token(std::to_string(last));
  return response;
}

}  // namespace

Status SubmitExperiment(const TuningCall& call, const pb::SubmitExperimentRequest& given,
                        const Reply<pb::Experiment>& reply) {
  pb::SubmitExperimentRequest request = given;
  MUSTER_ASSIGN(const Blobs::Trees trees,
                ResolveData(call.services.engine, call.caller, *request.mutable_spec()));
  if (trees.empty()) return CreateExperiment(call, request, {}, reply);
  call.services.blobs.WithTrees(
      {call.caller.user, call.caller.job}, trees, [call, request, reply](const Status& whole) {
        if (const Status created = CreateExperiment(call, request, whole, reply); !created.ok())
          reply(created.error());
      });
  return {};
}

Status GetExperiment(const TuningCall& call, const pb::GetExperimentRequest& request,
                     const Reply<pb::Experiment>& reply) {
  MUSTER_ASSIGN(const pb::ExperimentRecord record, FindOwnExperiment(call, request.experiment()));
  const auto answer = [&services = call.services, id = record.id(),
                       count = std::min(request.trials(), kMaxShownTrials),
                       reply](const std::vector<pb::Event>&) {
    services.engine.WhenCommitted([&services, id, count, reply](const Committed& committed) {
      reply(ViewWithTrials(committed, services.experiments, id, count));
    });
  };
  if (request.wait_ms() == 0 || tuning::HasEnded(record)) {
    answer({});
  } else {
    call.services.long_polls.Add({{LongPolls::ExperimentTopic(record.id())}}, Millis(request.wait_ms()),
                                 answer);
  }
  return {};
}

Status ListExperiments(const TuningCall& call, const pb::ListExperimentsRequest& request,
                       const Reply<pb::ListExperimentsResponse>& reply) {
  call.services.engine.WhenCommitted([caller = call.caller, request, reply](const Committed& committed) {
    reply(PageOfExperiments(committed, caller, request));
  });
  return {};
}

Status ListTrials(const TuningCall& call, const pb::ListTrialsRequest& request,
                  const Reply<pb::ListTrialsResponse>& reply) {
  const TuningServices& services = call.services;
  MUSTER_ASSIGN(const pb::ExperimentRecord record, FindOwnExperiment(call, request.experiment()));
  services.engine.WhenCommitted([&services, record, request, reply](const Committed& committed) {
    reply(PageOfTrials(committed, services.experiments, record, request));
  });
  return {};
}

Status UpdateExperiment(const TuningCall& call, const pb::UpdateExperimentRequest& request,
                        const Reply<pb::Experiment>& reply) {
  return ChangeExperiment(call, request, reply, [&](uint64_t id) {
    return call.services.experiments.Change(id, [&](tuning::Study& study) {
      pb::Search search = study.search();
      if (request.has_max_trials()) search.set_max_trials(request.max_trials());
      if (request.has_parallel()) search.set_parallel(request.parallel());
      if (request.has_max_failed()) search.set_max_failed(request.max_failed());
      return study.Update(std::move(search));
    });
  });
}

Status StopExperiment(const TuningCall& call, const pb::StopExperimentRequest& request,
                      const Reply<pb::Experiment>& reply) {
  return ChangeExperiment(call, request, reply, [&](uint64_t id) {
    return call.services.experiments.Change(id, [&](tuning::Study& study) {
      study.WindDown(pb::ExperimentState::STOPPED, "stopped by " + call.caller.user);
      if (!request.drain()) study.CancelUnfinished();
      return Status();
    });
  });
}

Status RemoveExperiment(const TuningCall& call, const pb::RemoveExperimentRequest& request,
                        const Reply<pb::Experiment>& reply) {
  return ChangeExperiment(call, request, reply, [&](uint64_t id) {
    return call.services.experiments.Change(id, [&](tuning::Study& study) -> Status {
      pb::JobRecord job;
      for (const pb::TrialRecord& trial : study.trials()) {
        job.set_id(trial.job());
        MUSTER_TRY(ExpectNoReader(call.services.engine.uncommitted(), job, false));
      }
      study.Remove();
      return {};
    });
  });
}

}  // namespace muster::scheduler

#include "scheduler/controllers/experiments.h"

#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/logging/logging.h"
#include "common/os/process.h"
#include "jobspec/model/inheritance.h"
#include "jobspec/search/methods.h"
#include "jobspec/search/template.h"
#include "scheduler/data/lookups.h"

namespace muster::scheduler {
namespace {

constexpr Millis kTrialRetry = std::chrono::seconds(2);
constexpr size_t kJobsPerSlice = 32;

JobMetrics::Names PointsNeeded(const pb::Search& search) {
  return jobspec::StoppingOf(search) == jobspec::Stopping::kNone ? std::vector<std::string>()
                                                                 : std::vector{search.objective()};
}

}  // namespace

Experiments::Experiments(net::Executor& loop, Engine& engine, JobMetrics& metrics)
    : loop_(loop), engine_(engine), metrics_(metrics) {
  engine.Observe([this](const Committed&, const core::Effects& effects) { OnCommit(effects); });
}

Status Experiments::Resume() {
  const store::Store& store = engine_.store();
  MUSTER_ASSIGN(const std::vector<uint64_t> ids, store.ExperimentIds(0, SIZE_MAX));
  for (const uint64_t id : ids) {
    MUSTER_ASSIGN(const pb::ExperimentRecord record, store.Experiment(id));
    if (tuning::HasEnded(record) && !record.remove_requested()) continue;
    MUSTER_ASSIGN(const Live* live, Open(id));
    for (const pb::TrialRecord& trial : live->study.trials()) {
      if (trial.state() != pb::TrialState::RUNNING) continue;
      links_[trial.job()] = {id, trial.number()};
      const auto job = store.Job(trial.job());
      if (!IsMissing(job)) MUSTER_TRY(job);
      job.ok() && !job->has_ended_at() ? ReadSoFar(trial.job())
                                       : Conclude(trial.job(), job.ok() ? std::optional(*job) : std::nullopt);
    }
    Advance(id);
  }
  return {};
}

Result<uint64_t> Experiments::Create(const std::string& user, pb::JobSpec spec, pb::Payload payload) {
  MUSTER_TRY(engine_.Apply(core::TakeId{}));
  const uint64_t id = engine_.uncommitted().cluster.last_job();
  if (!spec.tune().has_seed()) spec.mutable_tune()->set_seed(static_cast<uint32_t>(loop_.NewSeed()));
  pb::Record change;
  change.mutable_payload()->set_job(id);
  jobspec::DropUninheritable(payload);
  *change.mutable_payload()->mutable_payload() = std::move(payload);
  engine_.Stage(change);
  pb::ExperimentRecord& record = *change.mutable_experiment();
  record.set_id(id);
  record.set_user(user);
  *record.mutable_spec() = std::move(spec);
  record.set_state(pb::ExperimentState::RUNNING);
  *record.mutable_submitted_at() = ToTimestamp(loop_.WallMicros());
  // Its trials read the payload from the store.
  Keep({record, {}}).is_waiting = true;
  engine_.Stage(std::move(change));
  engine_.AfterCommit([this, id] { GoOn(id); });
  return id;
}

Status Experiments::Change(uint64_t id, const std::function<Status(tuning::Study&)>& change) {
  MUSTER_ASSIGN(Live * live, Open(id));
  Status changed = change(live->study);
  Advance(id);
  return changed;
}

const tuning::Study* Experiments::Find(uint64_t id) const {
  const auto found = live_.find(id);
  return found == live_.end() ? nullptr : &found->second.study;
}

Result<Experiments::Live*> Experiments::Open(uint64_t id) {
  if (const auto found = live_.find(id); found != live_.end()) return &found->second;
  MUSTER_ASSIGN(pb::ExperimentRecord record, engine_.store().Experiment(id));
  MUSTER_ASSIGN(std::vector<pb::TrialRecord> trials, engine_.store().Trials(id, 0, SIZE_MAX));
  return &Keep({std::move(record), std::move(trials)});
}

Experiments::Live& Experiments::Keep(tuning::Study study) {
  const uint64_t id = study.record().id();
  return live_.emplace(id, Live{std::move(study), std::make_unique<net::Timer>(loop_)}).first->second;
}

void Experiments::OnCommit(const core::Effects& effects) {
  if (links_.empty()) return;
  for (const pb::Record& record : effects.records) {
    if (record.has_removal()) Conclude(record.removal().job(), std::nullopt);
    if (record.job().has_ended_at()) Conclude(record.job().id(), record.job());
  }
}

void Experiments::OnStored(const pb::LogAck& ack) {
  if (ack.stream().step() == 0) ReadSoFar(ack.stream().replica().job());
}

void Experiments::ReadSoFar(uint64_t job) {
  const auto link = links_.find(job);
  if (link == links_.end()) return;
  link->second.has_unread = link->second.is_reading;
  if (link->second.is_reading) return;
  const auto record = engine_.store().Job(job);
  if (!record.ok()) return;
  link->second.is_reading = true;
  metrics_.Read(*record, PointsNeeded(live_.at(link->second.experiment).study.search()),
                [this, job](const Result<pb::MetricList>& metrics) {
                  const auto still = links_.find(job);
                  if (still == links_.end()) return;
                  still->second.is_reading = false;
                  if (metrics.ok())
                    live_.at(still->second.experiment).study.Observe(still->second.trial, *metrics);
                  Advance(still->second.experiment);
                  if (still->second.has_unread) ReadSoFar(job);
                });
}

// Until the trial has ended, its experiment stays in memory.
void Experiments::Conclude(uint64_t job, const std::optional<pb::JobRecord>& record) {
  const auto entry = links_.extract(job);
  if (entry.empty()) return;
  const Link link = entry.mapped();
  const auto conclude = [this, link, record](Result<pb::MetricList> metrics) {
    // A score from what is left of the log could be wrong.
    if (metrics.ok() && metrics->has_damage()) metrics = Error{ErrorCode::kFailed, metrics->damage()};
    live_.at(link.experiment)
        .study.Conclude(link.trial, record ? &*record : nullptr, metrics, loop_.WallMicros());
    Advance(link.experiment);
  };
  if (!record) return loop_.Post([conclude] { conclude(pb::MetricList()); });
  metrics_.Read(*record, PointsNeeded(live_.at(link.experiment).study.search()), conclude);
}

void Experiments::Advance(uint64_t id) {
  Live& live = live_.at(id);
  tuning::Study::Effects effects =
      live.study.TakeEffects(loop_.WallMicros(), live.has_had_slice ? 0 : kJobsPerSlice);
  for (pb::Record& record : effects.records) engine_.Stage(std::move(record));
  for (const uint64_t job : effects.jobs_to_cancel) MUSTER_CHECK(engine_.Apply(core::Cancel{job}).ok());
  for (const uint64_t job : effects.jobs_to_remove) RemoveJob(job);
  if (live.study.has_jobs_left() && !std::exchange(live.has_had_slice, true)) {
    engine_.AfterCommit([this, id] {
      live_.at(id).has_had_slice = false;
      Advance(id);
    });
  }
  if (live.is_waiting) return;
  if (tuning::HasEnded(live.study.record())) {
    return engine_.AfterCommit([this, id] {
      const auto found = live_.find(id);
      if (found != live_.end() && !found->second.is_waiting && !found->second.has_had_slice &&
          tuning::HasEnded(found->second.study.record()))
        live_.erase(found);
    });
  }
  if (!live.study.WantsTrial()) return;
  live.is_waiting = true;
  suggest_worker_.Post([this, id, search = live.study.search(), history = live.study.Observations()] {
    loop_.Post([this, id, suggestion = tuning::Suggest(search, history)] { Start(id, suggestion); });
  });
}

void Experiments::RemoveJob(uint64_t id) {
  const auto& unfinished = engine_.uncommitted().jobs;
  const auto job = unfinished.contains(id) ? unfinished.at(id) : engine_.store().Job(id);
  const Status removed = job.ok() ? engine_.Apply(core::Remove{*job}) : job.error();
  if (!removed.ok() && !IsMissing(removed))
    log::Warn("job {} of a removed experiment stays: {}", id, removed.error().Line());
}

void Experiments::GoOn(uint64_t id) {
  live_.at(id).is_waiting = false;
  Advance(id);
}

void Experiments::Start(uint64_t id, const tuning::Suggestion& suggestion) {
  Live& live = live_.at(id);
  const Status submitted = live.study.WantsTrial() ? SubmitTrial(live.study, suggestion) : Status();
  if (submitted.ok()) return GoOn(id);
  const std::string why = Printable(submitted.error().Line());
  if (submitted.error().code == ErrorCode::kInvalid) {
    live.study.WindDown(pb::ExperimentState::FAILED, "no more trials can start: " + why);
    return GoOn(id);
  }
  // A full disk or a user's limit of jobs may pass.
  live.study.SetMessage("the next trial waits: " + why);
  live.retry->Start(kTrialRetry, [this, id] { GoOn(id); });
  Advance(id);
}

Status Experiments::SubmitTrial(tuning::Study& study, const tuning::Suggestion& suggestion) {
  const pb::ExperimentRecord& record = study.record();
  const uint32_t number = record.counts().total() + 1;
  pb::JobSpec spec = record.spec();
  MUSTER_ASSIGN(pb::Payload payload, engine_.store().Payload(record.id()));
  jobspec::FillTemplate(record.id(), number, suggestion.values, spec, payload);
  if (const uint32_t parent = suggestion.lineage.parent;
      parent != 0 && jobspec::AlgorithmOf(study.search()) == jobspec::Algorithm::kPbt)
    spec.set_resume_from(std::to_string(study.trials().at(parent - 1).job()));
  MUSTER_ASSIGN(core::Submit submit, ToSubmit(engine_, record.user(), std::move(spec), std::move(payload)));
  // It was checked with the experiment, when the caller's rights were known.
  submit.any_priority = true;
  MUSTER_TRY(engine_.Apply(std::move(submit)));
  const uint64_t job = engine_.uncommitted().newest_job;
  study.Begin(suggestion, job, loop_.WallMicros());
  links_[job] = {record.id(), number};
  return {};
}

}  // namespace muster::scheduler

#include "scheduler/data/lookups.h"

#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/model/array.h"
#include "jobspec/model/dependency.h"
#include "jobspec/model/spec.h"
#include "scheduler/core/arrays.h"
#include "scheduler/core/users.h"
#include "scheduler/data/chains.h"

namespace muster::scheduler {
namespace {

// See UserRecord.first_job. If the store fails, nothing is the user's.
uint64_t FirstJobOf(const store::Store& store, const std::string& user) {
  const auto record = store.User(user);
  if (record.ok()) return record->first_job();
  return IsMissing(record) ? 0 : UINT64_MAX;
}

Result<pb::JobRecord> FindElement(const store::Store& store, jobspec::ElementId id) {
  auto element = store.Element(id.array, id.index);
  if (!IsMissing(element)) return element;
  MUSTER_ASSIGN(pb::JobRecord array, store.Job(id.array));
  std::optional<pb::JobRecord> unstarted = core::UnstartedElement(std::move(array), id.index);
  return unstarted ? std::move(*unstarted) : element;
}

// The core finds what is wrong with the text.
Status AddAwaited(const store::Store& store, core::Submit& submit) {
  const auto dependency = jobspec::ParseDependency(submit.spec.dependency());
  if (!dependency.ok()) return {};
  for (const jobspec::Dependency::Term& term : dependency->terms) {
    auto job = term.job.empty() ? pb::JobRecord() : FindJob(store, submit.user, term.job);
    if (!job.ok()) return Invalid("dependency: " + job.error().message, job.error().hint);
    submit.awaited.push_back(std::move(*job));
  }
  return {};
}

}  // namespace

bool IsOwnedBy(const store::Store& store, const pb::JobRecord& job, const std::string& user) {
  return job.user() == user && core::OriginOf(job) >= FirstJobOf(store, user);
}

Result<pb::JobRecord> FindJob(const store::Store& store, const std::string& user,
                              const std::string& reference) {
  const std::optional<uint64_t> id = ParseDigits(reference);
  const auto element = jobspec::ParseElementId(reference);
  auto job = element ? FindElement(store, *element)
             : id    ? store.Job(*id)
                     : store.NewestJobNamed(user, reference);
  if (job.ok() ? id || element || IsOwnedBy(store, *job, user) : !IsMissing(job)) return job;
  return Error{ErrorCode::kNotFound,
               id || element ? "there is no job " + reference : "you have no job named " + Quoted(reference),
               "`muster queue --all` lists the jobs"};
}

Result<pb::Step> FindStep(const store::Store& store, const pb::JobRecord& job, uint32_t attempt,
                          uint32_t number) {
  const auto& live = job.attempt().steps();
  const auto step = std::ranges::find(live, number, &pb::Step::number);
  if (attempt == job.attempt().number() && step != live.end()) return *step;
  const auto record = store.Step(job.id(), attempt, number);
  if (IsMissing(record) || (record.ok() && !record->has_ended())) {
    return Error{ErrorCode::kNotFound, Format("job {} has no step {}", core::LabelOf(job), number),
                 "`muster show` lists its steps"};
  }
  MUSTER_TRY(record);
  return record->ended();
}

Result<pb::SecretRecord> FindSecret(const store::Store& store, const std::string& user,
                                    const std::string& name) {
  auto secret = store.Secret(user, name);
  if (secret.ok() ? secret->last_job() >= FirstJobOf(store, user) : !IsMissing(secret)) return secret;
  return Error{ErrorCode::kNotFound, "you have no secret " + Quoted(name),
               "`muster secret list` shows yours, and `muster secret set` adds one"};
}

pb::NotifySettings NotifySettingsOf(const store::Store& store, const std::string& user) {
  const auto record = store.Notify(user);
  return record.ok() && record->last_job() >= FirstJobOf(store, user) ? record->settings()
                                                                      : pb::NotifySettings();
}

Status RefreshAwaited(const store::Store& store, core::Submit& submit) {
  for (pb::JobRecord& job : submit.awaited) {
    // A term such as `singleton` names no job.
    if (job.id() == 0 && job.array() == 0) continue;
    auto fresh = FindJob(store, submit.user, core::LabelOf(job));
    if (!fresh.ok()) return Invalid("dependency: " + fresh.error().message, fresh.error().hint);
    job = std::move(*fresh);
  }
  return {};
}

Result<core::Submit> ToSubmit(const Engine& engine, const std::string& user, pb::JobSpec spec,
                              pb::Payload payload) {
  MUSTER_TRY(engine.disk().CheckRoom());
  core::Submit submit{user, std::move(spec), std::move(payload)};
  for (const pb::RoleSpec& role : submit.spec.roles()) {
    for (const std::string& name : jobspec::SecretsOf(role)) {
      const auto secret = FindSecret(engine.store(), user, name);
      if (!secret.ok()) return Invalid(secret.error().message, secret.error().hint);
    }
  }
  MUSTER_TRY(AddAwaited(engine.store(), submit));
  MUSTER_TRY(NoteAncestors(engine.store(), submit));
  return submit;
}

core::Requeue ToRequeue(const store::Store& store, const pb::JobRecord& job, bool hold) {
  core::Requeue requeue{job, hold};
  if (auto array = store.Job(job.array()); array.ok()) requeue.array = std::move(*array);
  for (const pb::Condition& condition : (requeue.array ? *requeue.array : job).conditions()) {
    if (auto other = store.Job(condition.job()); other.ok()) requeue.awaited.push_back(std::move(*other));
  }
  if (!core::IsArray(job)) return requeue;
  const jobspec::Array array = *jobspec::ParseArray(job.spec().array());
  for (size_t position = 0; position < array.indices.size(); ++position) {
    const char byte = job.elements()[position];
    const bool has_run =
        byte != jobspec::element::kSkipped && jobspec::element::kUnfinished.find(byte) == std::string::npos;
    if (has_run && IsMissing(store.Element(job.id(), array.indices[position])))
      requeue.forgotten.push_back(position);
  }
  return requeue;
}

}  // namespace muster::scheduler

#include "scheduler/data/data_sources.h"

#include "common/base/format.h"
#include "common/base/text.h"
#include "filetree/saves/data_source.h"
#include "filetree/stores/bucket.h"
#include "jobspec/model/data.h"
#include "jobspec/model/dependency.h"
#include "jobspec/model/spec.h"
#include "jobspec/model/validation.h"
#include "scheduler/data/lookups.h"
#include "scheduler/store/references.h"

namespace muster::scheduler {
namespace {

Status ResolveStoredSet(const Engine& engine, const Caller& caller, pb::DataSource& data) {
  // A job that is run again has the set as it was.
  if (!data.trees().empty()) {
    MUSTER_TRY(OwnerFor(engine, caller, data.project()));
    return {};
  }
  MUSTER_ASSIGN(const pb::DataSet set,
                FindDataSet(engine, caller, data.source().substr(data.source().find(':') + 1)));
  *data.mutable_trees() = set.trees();
  data.set_bytes(set.bytes());
  data.set_file(set.file());
  data.set_project(set.project());
  return {};
}

Status WaitForSource(const Engine& engine, const Caller& caller, const pb::JobRecord& source,
                     pb::JobSpec& spec) {
  const auto dependency = jobspec::ParseDependency(spec.dependency());
  if (!dependency.ok()) return {};
  for (const jobspec::Dependency::Term& term : dependency->terms) {
    const auto job = FindJob(engine.store(), caller.user, term.job);
    if (job.ok() && core::LabelOf(*job) == core::LabelOf(source)) return {};
  }
  if (source.has_ended_at()) {
    return source.state() == pb::JobState::SUCCEEDED
               ? Status()
               : Invalid(Format("job {} has not succeeded, so its files may be incomplete",
                                core::LabelOf(source)),
                         Format("to read them anyway, add --dependency afterany:{}", core::LabelOf(source)));
  }
  if (dependency->any)
    return Invalid(
        Format("job {} has not ended, and --dependency lets this one start before", core::LabelOf(source)),
        "name it there");
  spec.set_dependency(spec.dependency() + (spec.dependency().empty() ? "afterok:" : ",afterok:") +
                      core::LabelOf(source));
  return {};
}

Status ResolveJob(const Engine& engine, const Caller& caller, const saves::JobSource& named,
                  pb::DataSource& data, pb::JobSpec& spec) {
  MUSTER_ASSIGN(const pb::JobRecord source, FindJob(engine.store(), caller.user, named.job));
  const std::string label = core::LabelOf(source);
  if (!caller.Owns(source))
    return Error{ErrorCode::kDenied, Format("job {} is {}'s", label, source.user()),
                 "its owner can share its files with `muster data put --project`"};
  if (core::IsArray(source))
    return Invalid(Format("job {} is an array", label), Format("name one element, as in job:{}_0", label));
  data.set_source("job:" + label + named.path);
  data.set_bytes(
      source.has_ended_at() && named.path.size() <= 1 ? source.files().saved().files().results().bytes() : 0);
  return WaitForSource(engine, caller, source, spec);
}

Status ResolveSource(const Engine& engine, const Caller& caller, pb::DataSource& data, pb::JobSpec& spec) {
  if (store::IsStoredSet(data)) return ResolveStoredSet(engine, caller, data);
  data.clear_project();
  if (jobspec::IsPathSource(data.source()))
    return data.trees().empty() ? Invalid("it has not been uploaded") : Status();
  data.clear_trees();
  if (const auto named = saves::SplitJobSource(data.source()))
    return ResolveJob(engine, caller, *named, data, spec);
  MUSTER_TRY(stores::ParseBucketUrl(data.source()));
  return {};
}

// Whether `reader` cannot start on the strength of the run that `source` has had.
bool StillAwaits(const pb::JobRecord& reader, const pb::JobRecord& source) {
  return std::ranges::any_of(reader.conditions(), [&](const pb::Condition& condition) {
    return condition.standing() != pb::Condition::MET && condition.job() != 0 &&
           (condition.job() == source.id() || condition.job() == source.array());
  });
}

}  // namespace

Result<std::string> OwnerFor(const Engine& engine, const Caller& caller, const std::string& project) {
  if (project.empty()) return caller.user;
  const policy::Rules& rules = engine.uncommitted().settings.rules;
  MUSTER_TRY(jobspec::CheckIdentifier(project));
  // Each name has a quota, so a user must not be able to make names up.
  if (!rules.projects.contains(project) && project != "default")
    return Invalid("there is no project " + Quoted(project),
                   "an administrator lists them under `projects`; all users are in `default`");
  const std::set<std::string>& users = policy::AccountOf(rules.projects, project).users;
  if (caller.admin || users.empty() || core::PersonOf(engine.uncommitted(), caller.user).IsAmong(users))
    return store::OwnerForProject(project);
  return Error{ErrorCode::kDenied, Format("{} may not use the project {}", caller.user, project)};
}

Result<std::vector<pb::DataSet>> DataSetsFor(const Engine& engine, const Caller& caller) {
  MUSTER_ASSIGN(std::vector<pb::DataSet> sets, engine.store().DataSets());
  std::erase_if(sets, [&](const pb::DataSet& set) {
    return set.project().empty() ? !caller.Owns(set.user(), set.last_job())
                                 : !OwnerFor(engine, caller, set.project()).ok();
  });
  return sets;
}

Result<pb::DataSet> FindDataSet(const Engine& engine, const Caller& caller, const std::string& reference) {
  if (auto own = engine.store().DataSet(caller.user, reference);
      own.ok() && caller.Owns(own->user(), own->last_job()))
    return own;
  MUSTER_ASSIGN(std::vector<pb::DataSet> sets, DataSetsFor(engine, caller));
  std::erase_if(sets, [&](const pb::DataSet& set) {
    return set.name() != reference && set.project() + "/" + set.name() != reference;
  });
  if (sets.size() == 1) return sets[0];
  if (sets.empty())
    return Error{ErrorCode::kNotFound, "there is no data set " + Quoted(reference),
                 "`muster data list` shows those that you may use"};
  return Invalid("several projects have a data set " + Quoted(reference),
                 Format("name one, as in {}/{}", sets[0].project(), sets[0].name()));
}

Result<Blobs::Trees> ResolveData(const Engine& engine, const Caller& caller, pb::JobSpec& spec) {
  if (const Status valid = jobspec::CheckData(spec); !valid.ok()) return valid.error().At("data");
  Blobs::Trees stored_sets;
  for (pb::DataSource& data : *spec.mutable_data()) {
    if (const Status resolved = ResolveSource(engine, caller, data, spec); !resolved.ok()) {
      const Error& error = resolved.error();
      return Error{IsMissing(resolved) ? ErrorCode::kInvalid : error.code, error.message, error.hint}.At(
          "data " + data.name());
    }
    data.set_id(
        trees::NameOf(caller.user + "\n" + (data.trees().empty() ? data.source() : Join(data.trees(), "")))
            .substr(0, saves::kDataIdDigits));
    if (!store::IsStoredSet(data)) continue;
    for (const std::string& tree : data.trees())
      stored_sets.emplace_back(data.project().empty() ? caller.user : store::OwnerForProject(data.project()),
                               tree);
  }
  std::ranges::move(Blobs::TreesOf(caller.user, store::TreesKeptBy(spec)), std::back_inserter(stored_sets));
  return stored_sets;
}

Status ExpectNoReader(const core::State& state, const pb::JobRecord& job, bool is_to_run_again) {
  const std::string source = core::LabelOf(job) + (core::IsArray(job) ? "_" : "");
  for (auto entry = state.data_readers.lower_bound({source, 0}); entry != state.data_readers.end(); ++entry) {
    if (core::IsArray(job) ? !entry->first.starts_with(source) : entry->first != source) break;
    const pb::JobRecord& reader = state.jobs.at(entry->second);
    if (reader.has_ended_at() || reader.remove_requested() || (is_to_run_again && StillAwaits(reader, job)))
      continue;
    return Error{ErrorCode::kConflict,
                 Format("job {} needs the files of job {} as its data", core::LabelOf(reader), entry->first),
                 Format("wait until job {} has ended, or cancel it", core::LabelOf(reader))};
  }
  return {};
}

}  // namespace muster::scheduler

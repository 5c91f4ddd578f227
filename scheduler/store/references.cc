#include "scheduler/store/references.h"

#include "filetree/saves/job_state.h"

namespace muster::store {

std::set<std::string> TreesKeptBy(const pb::JobSpec& spec) {
  std::set<std::string> trees = {spec.snapshot(), spec.modules(), spec.code()};
  for (const pb::RoleSpec& role : spec.roles()) trees.insert(role.image_tree());
  for (const pb::DataSource& data : spec.data()) {
    if (!IsStoredSet(data)) trees.insert(data.trees().begin(), data.trees().end());
  }
  trees.erase("");
  return trees;
}

std::optional<Reference> ReferenceOf(const pb::Record& record) {
  if (record.has_removal()) return Reference{record.removal().user(), record.removal().job()};
  if (record.has_experiment_removed())
    return Reference{record.experiment_removed().user(), record.experiment_removed().id()};
  if (record.has_data_set_removed())
    return Reference{OwnerOf(record.data_set_removed()), record.data_set_removed().referrer()};
  if (const pb::DataSet& set = record.data_set(); record.has_data_set())
    return Reference{OwnerOf(set), set.referrer(), {set.trees().begin(), set.trees().end()}};
  if (!record.has_job() && !record.has_experiment()) return std::nullopt;
  const pb::JobRecord& job = record.job();
  Reference reference = record.has_job() ? Reference{job.user(), job.id(), TreesKeptBy(job.spec())}
                                         : Reference{record.experiment().user(), record.experiment().id(),
                                                     TreesKeptBy(record.experiment().spec())};
  if (job.has_files()) reference.trees.merge(saves::TreesOf(job.files()));
  reference.trees.insert({job.checkpoint_tree(), job.output_tree()});
  reference.trees.erase("");
  // Most jobs on a shared path never have any, and are to cost no write for that.
  return reference.trees.empty() ? std::nullopt : std::optional(std::move(reference));
}

}  // namespace muster::store

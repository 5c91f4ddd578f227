#include "scheduler/agents/job_recall.h"

#include "filetree/saves/job_state.h"
#include "scheduler/data/lookups.h"

namespace muster::scheduler {

JobRecall::JobRecall(Engine& engine, const Authority& authority, Agents& agents, Blobs& blobs)
    : engine_(engine), authority_(authority), blobs_(blobs) {
  agents.OnRecalledJob(
      [this](const std::string& node, const pb::RecalledJob& answer) { Take(node, answer); });
}

bool JobRecall::FitsStore(core::Recalled& recalled) const {
  const store::Store& store = engine_.store();
  const auto stored = store.Job(recalled.job->id());
  if (!stored.ok()) return IsMissing(stored) && !store.HasTombstone(recalled.job->id());
  if (!stored->has_ended_at()) return true;
  recalled.requeue = ToRequeue(store, *stored, true);
  return !stored->has_attempt() || (stored->attempt().number() < recalled.job->attempt().number() &&
                                    stored->attempt().epoch() <= recalled.job->attempt().epoch());
}

void JobRecall::Take(const std::string& node, const pb::RecalledJob& answer) {
  const core::Recalled refused{node, answer.report()};
  const std::optional<pb::RecallRecord> record = authority_.Unseal(answer.job());
  const std::optional<pb::JobRecord> job = record ? std::optional(record->job()) : std::nullopt;
  const pb::ReplicaId& id = answer.report().id();
  if (!job || job->id() != id.job() || job->attempt().uid() != id.attempt_uid() ||
      std::ranges::count(job->attempt().replicas(), node, &pb::Replica::node) == 0) {
    return MUSTER_CHECK(engine_.Apply(refused).ok());
  }
  const std::set<std::string> trees = saves::TreesOf(saves::StateOf(*job));
  blobs_.WithTrees(
      {job->user(), job->id()}, Blobs::TreesOf(job->user(), trees),
      [this, refused, job,
       payload = record->has_payload() ? record->payload() : answer.payload()](const Status& held) {
        core::Recalled checked{refused.node, refused.report, job, payload, held.ok()};
        MUSTER_CHECK(engine_.Apply(FitsStore(checked) ? checked : refused).ok());
      });
}

}  // namespace muster::scheduler

#include "tests/simulator/truth.h"

#include "common/base/timestamps.h"
#include "tests/simulator/invariants.h"

namespace muster::sim {
namespace {

void NoteJob(Truth& truth, const pb::JobRecord& job) {
  CheckRecord(truth, job);
  truth.known_jobs[job.id()] = truth.disk.jobs[job.id()] = job;
  truth.gang_sizes[job.attempt().uid()] = job.attempt().replicas_size();
  if (job.has_ended_at())
    truth.ended_uptime_ms[job.id()] = std::max(truth.ended_uptime_ms[job.id()], job.ended_uptime_ms());
}

void NoteStep(Truth& truth, const pb::StepRecord& step) {
  CheckRecord(truth, step);
  std::set<uint32_t>& open = truth.open_steps[{step.job(), step.attempt()}];
  step.has_ended() ? void(open.erase(step.number())) : void(open.insert(step.number()));
}

void NoteEvent(Truth& truth, const pb::Event& event) {
  if (event.kind() == pb::Event::ENDED) truth.outcomes[event.job()].insert(event.state());
  if (event.kind() != pb::Event::NODE_DOWN) return;
  for (auto& [key, life] : truth.lives) life.node_declared_down |= life.placement.node() == event.node();
}

}  // namespace

void NoteRecord(Truth& truth, const pb::Record& record) {
  Disk& disk = truth.disk;
  if (record.has_cluster()) disk.cluster = record.cluster();
  if (record.has_node()) disk.nodes[record.node().name()] = record.node();
  if (record.has_node_removed()) disk.nodes.erase(record.node_removed());
  if (record.has_reservation()) disk.reservations[record.reservation().name()] = record.reservation();
  if (record.has_reservation_removed()) disk.reservations.erase(record.reservation_removed());
  if (record.has_attempt())
    truth.gang_sizes[record.attempt().attempt().uid()] = record.attempt().attempt().replicas_size();
  if (record.has_removal()) {
    disk.jobs.erase(record.removal().job());
    disk.removed.insert(record.removal().job());
  }
  if (record.has_experiment()) disk.experiments[record.experiment().id()] = record.experiment();
  if (record.has_experiment_removed()) disk.experiments.erase(record.experiment_removed().id());
  if (record.has_trial())
    disk.trials[{record.trial().experiment(), record.trial().number()}] = record.trial();
  if (record.has_step()) NoteStep(truth, record.step());
  if (record.has_job()) NoteJob(truth, record.job());
  if (record.has_event()) NoteEvent(truth, record.event().event());
}

}  // namespace muster::sim

// What must always hold. docs/development.md lists them by number. Each throws a Violation.
#pragma once

#include "scheduler/core/core.h"
#include "tests/simulator/truth.h"

namespace muster::sim {

core::Snapshot SnapshotOf(const Disk& disk);

void CheckMessage(const Truth& truth, const pb::SchedulerMessage& message);
void CheckRecord(const Truth& truth, const pb::JobRecord& job);
void CheckRecord(const Truth& truth, const pb::StepRecord& step);
// When a node has taken a replica on.
void CheckResources(const Truth& truth, const std::string& node, uint32_t cpus);
// Just before it starts.
void CheckStart(const Truth& truth, const Life& life);
// For the jobs of a batch that is about to be stored.
void CheckSharing(const Disk& disk, const core::State& state, const core::Effects& effects);
void CheckReload(const Disk& disk, const core::State& state);
// Once faults have long stopped.
void CheckAtRest(const Truth& truth, const core::State& state);

}  // namespace muster::sim

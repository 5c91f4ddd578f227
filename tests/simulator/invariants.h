// What must always hold. docs/development.md lists them by number. Each throws a Violation.
#pragma once

#include "scheduler/blobs/blob_store.h"
#include "scheduler/core/core.h"
#include "scheduler/store/store.h"
#include "tests/simulator/truth.h"

namespace muster::sim {

void CheckMessage(const Truth& truth, const pb::SchedulerMessage& message);
void CheckRecord(const Truth& truth, const pb::JobRecord& job);
void CheckRecord(const Truth& truth, const pb::StepRecord& step);
// When a node has taken a replica on.
void CheckResources(const Truth& truth, const std::string& node, uint32_t cpus);
// Just before it starts.
void CheckStart(const Truth& truth, const Life& life);
// For the jobs of a batch. `disk` is as it was before the batch.
void CheckSharing(const Disk& disk, const core::State& state, const core::Effects& effects);
// Before `truth` has the records of the batch.
void CheckCalendar(Truth& truth, const core::State& state, const core::Effects& effects);
// When a node is told to reboot.
void CheckReboot(const Truth& truth, const std::string& node);
void CheckReload(const store::Store& store, const core::State& state);
// Once faults have long stopped.
void CheckAtRest(const Truth& truth, const core::State& state);

// Before `truth` has the removal. The newest `kept_jobs` finished jobs must not expire.
void CheckRemoval(const Truth& truth, const pb::Removal& removal, uint64_t kept_jobs);
// Once retention has had its turn.
void CheckNothingIsOverdue(const Truth& truth, uint64_t kept_jobs);
void CheckFiles(const Truth& truth, const blobs::BlobStore& blobs);
// After each commit.
void CheckExperiments(const Truth& truth);

}  // namespace muster::sim

// Which of a job's saved files its next attempt gets. The trees themselves are merged outside the core.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

// kConflict if the job's files have changed since the merge began.
Status Handle(State& state, FilesMerged input);

// Takes from a node's report what it says of the replica's files.
void NoteFiles(pb::JobRecord& job, pb::Replica& replica, const pb::ReplicaReport& report);
// For an attempt that has ended: its final files become the last save, or are set aside.
void SettleFiles(State& state, pb::JobRecord& job);
// For an attempt that has failed. True if the files that it started from may be the cause, so that the next
// attempt gets the save before those.
bool GoBack(State& state, pb::JobRecord& job, const pb::Failure& previous);
// Before a new attempt.
void PrepareFiles(State& state, pb::JobRecord& job);
// For a job that has succeeded, and so needs no earlier save.
void DropFallback(pb::JobRecord& job);

}  // namespace muster::core

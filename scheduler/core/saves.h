// Which of a job's saved files its next attempt gets. The trees themselves are merged outside the core.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

// kConflict if the job's files have changed since the merge began; kDenied if the attempt is not the newest.
Status Handle(State& state, FilesMerged input);

// Copies what a node's report says about the replica's files into the replica and the job.
void NoteFiles(pb::JobRecord& job, pb::Replica& replica, const pb::ReplicaReport& report);
// Call when an attempt has ended. Its final files become the job's last save or, if they may be half written,
// are set aside.
void SettleFiles(State& state, pb::JobRecord& job);
// Call when an attempt has failed. If the files that the attempt started from may be the cause, switches the
// job to the save before them and returns true.
bool FallBackToEarlierSave(State& state, pb::JobRecord& job, const pb::Failure& previous);
// Call before a new attempt. If the newest save needs a node that is down, falls back to the last save that
// the scheduler holds completely.
void PrepareFiles(State& state, pb::JobRecord& job);
// Forgets the earlier save of a job that has succeeded.
void DropFallback(pb::JobRecord& job);

// Tells the job's user, once, that some of its files are lost.
void NoteTrouble(State& state, pb::JobRecord& job, const std::string& trouble);

}  // namespace muster::core

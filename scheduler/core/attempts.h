// One attempt, from its placement until its last replica has ended.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

bool HasLiveAttempt(const pb::JobRecord& job);
// An allocation with an idle timeout, in which nothing runs.
bool IsIdle(const pb::JobRecord& job);
// For a job that has been cancelled or released.
pb::Reason::Value CancelReason(const pb::JobRecord& job);
std::string CancelText(const pb::JobRecord& job);

// Launches the gang on the allocation that the job holds.
void BeginAttempt(State& state, pb::JobRecord& job);
// Takes every step that the attempt's present facts allow. True once it waits for nothing more.
bool AdvanceAttempt(State& state, pb::JobRecord& job);
// Tells those who wait what a replica is busy with.
void OnProgress(State& state, pb::JobRecord& job, pb::Replica& replica, const pb::Progress& progress);
// For preparing or stopping, from now.
void SetAttemptDeadline(State& state, const pb::JobRecord& job);
void OnAttemptDeadline(State& state, pb::JobRecord& job);

}  // namespace muster::core

// A job's way through its attempts.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

// Launches the gang on the allocation that the job holds.
void BeginAttempt(State& state, pb::JobRecord& job);
// Takes every step that the job's present facts allow.
void Advance(State& state, pb::JobRecord& job);
void OnDeadline(State& state, pb::JobRecord& job);
// Takes up an unfinished job from the store.
void Resume(State& state, pb::JobRecord& job);
// The job must be finished.
void Delete(State& state, pb::JobRecord& job);

bool HasLiveAttempt(const pb::JobRecord& job);

}  // namespace muster::core

// A job's way from one attempt to the next, and to its end.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

// Takes every step that the job's present facts allow.
void Advance(State& state, pb::JobRecord& job);
void OnDeadline(State& state, pb::JobRecord& job);
void OnAlarm(State& state, pb::JobRecord& job);
// All its replicas must have ended.
void EndAttempt(State& state, pb::JobRecord& job, const diagnosis::Tails& tails = {});
// Takes up an unfinished job from the store.
void LoadFromSnapshot(State& state, pb::JobRecord& job);

// Moves it off a drained node, at no cost to its budgets.
void Evict(State& state, pb::JobRecord& job, const std::string& node, const std::string& why);
// Has them give up their allocations to `job`, at no cost to their budgets.
void Preempt(State& state, pb::JobRecord& job, const std::vector<uint64_t>& victims);
// Takes it out of the queue, and frees what it holds. It must have no live attempt.
void Withdraw(State& state, pb::JobRecord& job);
// Puts it back in the queue with its budgets whole. It must have no live attempt.
void StartOver(State& state, pb::JobRecord& job);
// It must be finished.
void Delete(State& state, pb::JobRecord& job);

}  // namespace muster::core

// What the policy and the usage records are told of a job.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

inline Millis WallTime(const State& state) { return Millis(state.now.wall_micros / 1000); }

// Doing these again is harmless. An elastic job waits at its least size.
void JoinQueue(State& state, pb::JobRecord& job);
// With its claim.
void LeaveQueue(State& state, pb::JobRecord& job);
// It must have an allocation.
void ShowHolding(State& state, const pb::JobRecord& job);

// What a job has held that no record has yet.
struct Unsettled {
  policy::AccountKey account_key;
  policy::Amount amount;
  Millis since;
};
Unsettled UnsettledOf(const pb::JobRecord& job);
// One for each hour.
std::vector<pb::UsageRecord> ToRecords(const Unsettled& held, Millis until);
// Records what it has held since `held_since`, and moves that to now.
void SettleUsage(State& state, pb::JobRecord& job);
void CountStart(State& state, const pb::JobRecord& job);
// Takes up one from the store.
void LoadFromSnapshot(State& state, const pb::UsageRecord& record);

}  // namespace muster::core

// Tells the policy which jobs wait and which hold resources, and writes the hourly usage records.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

inline Millis WallTime(const State& state) { return Millis(state.now.wall_micros / 1000); }

// Puts the job in the policy's queue; an elastic job waits at its least size. Repeating this is harmless.
void JoinQueue(State& state, pb::JobRecord& job);
// Takes the job out of the policy's queue, and drops its claim. Repeating this is harmless.
void LeaveQueue(State& state, pb::JobRecord& job);
// Tells the policy what the job holds now. The job must have an allocation.
void ReportRunning(State& state, const pb::JobRecord& job);
// Nothing unless the finished job ran, in one attempt, to its end or to its time limit.
std::optional<PastRun> PastRunOf(const pb::JobRecord& job);

// Resources that a job has held since `since` (wall clock), and that no usage record covers yet.
struct Unsettled {
  policy::AccountKey account_key;
  policy::Amount amount;
  Millis since;
};
Unsettled UnsettledOf(const pb::JobRecord& job);
// Splits the usage from `held.since` to `until` into one record per clock hour.
std::vector<pb::UsageRecord> ToRecords(const Unsettled& held, Millis until);
// Writes usage records for what the job has held since `held_since`, and moves `held_since` to now.
void SettleUsage(State& state, pb::JobRecord& job);
// Counts one started job in the usage record of the current hour.
void CountStart(State& state, const pb::JobRecord& job);
// Charges a usage record from the store to the policy's fair-share ledger.
void LoadFromSnapshot(State& state, const pb::UsageRecord& record);

}  // namespace muster::core

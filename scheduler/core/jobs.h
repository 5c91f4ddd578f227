// A job's life cycle: waiting, going from one attempt to the next, and finishing.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

// Makes every state change that is now due for the job. Calling it again is harmless.
void Advance(State& state, pb::JobRecord& job);
// Called when the job's entry in State::job_deadlines is due.
void OnDeadline(State& state, pb::JobRecord& job);
// Called when the job's entry in State::alarms is due.
void OnAlarm(State& state, pb::JobRecord& job);
// Ends the live attempt, and decides whether the job finishes or restarts. All replicas must have ended.
void EndAttempt(State& state, pb::JobRecord& job, const diagnosis::Tails& tails = {});
// Restores the allocation, conditions and deadlines of an unfinished job that was loaded from the store.
void LoadFromSnapshot(State& state, pb::JobRecord& job);

// Stops the job's attempt to move it off a drained node. This counts as neither a restart nor a relocation.
void Evict(State& state, pb::JobRecord& job, const std::string& node, const std::string& why);
// Stops the `victims` so that `job` gets their resources. This counts as neither a restart nor a relocation.
void Preempt(State& state, pb::JobRecord& job, const std::vector<uint64_t>& victims);
// Stops the job's attempt as a preemption does, but for no other job. `why` completes "requeued because".
void Displace(State& state, pb::JobRecord& job, const std::string& why);
// Takes the job out of the queue, and frees its allocation. The job must have no live attempt.
void Withdraw(State& state, pb::JobRecord& job);
// Makes the job pending again, with its restart and relocation counts reset. It must have no live attempt.
void StartOver(State& state, pb::JobRecord& job);
// Has the job removed from the store at the end of the batch. The job must be finished.
void Delete(State& state, pb::JobRecord& job);

}  // namespace muster::core

// The life of one attempt of a job, from its placement until its last replica has ended.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

bool HasLiveAttempt(const pb::JobRecord& job);
// Whether the job is a running interactive allocation that has an idle timeout and in which nothing runs.
bool IsIdle(const pb::JobRecord& job);
// The reason and the message with which a cancelled job, or a released allocation, ends.
pb::Reason::Value CancelReason(const pb::JobRecord& job);
std::string CancelText(const pb::JobRecord& job);

// Gives `attempt` a replica for each placement of the job's allocation.
void AddReplicas(const pb::JobRecord& job, pb::Attempt& attempt);
// Launches the gang on the allocation that the job holds.
void BeginAttempt(State& state, pb::JobRecord& job);
// Starts or stops the gang as its replicas' states require. Returns true once all replicas have ended and no
// more of their logs are expected, so that the attempt can be ended.
bool AdvanceAttempt(State& state, pb::JobRecord& job);
// Records what a replica is busy with, and tells users through the job's message and rate-limited events.
void OnProgress(State& state, pb::JobRecord& job, pb::Replica& replica, const pb::Progress& progress);
// Sets the job's deadline, counted from now: the prepare timeout, linger time or stop timeout, by phase.
void SetAttemptDeadline(State& state, const pb::JobRecord& job);
// Fails the replicas that are not prepared in time, and abandons those that do not stop in time. A replica on
// an unreachable node gets more time.
void OnAttemptDeadline(State& state, pb::JobRecord& job);

}  // namespace muster::core

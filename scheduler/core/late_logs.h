// Lets a job restart while the end of its last attempt's log is still on its way. Only one attempt of a job
// can be late like that.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

// For an attempt whose processes are all gone: whether it must not end yet, for want of logs. Sets the
// deadlines for that wait.
bool WaitsForLogs(State& state, const pb::JobRecord& job);
// Call just before an attempt ends. Sets its `logs_incomplete`.
void SettleLogs(State& state, pb::JobRecord& job);
// Called when the job's entry in State::late_log_deadlines is due.
void OnLateLogDeadline(State& state, pb::JobRecord& job);
// Returns whether the report is of a replica whose late logs are still to come.
bool TakeLateReport(State& state, const pb::ReplicaReport& report);
// Waits no longer for the logs of an attempt that has ended.
void GiveUpLateLogs(State& state, pb::JobRecord& job);

}  // namespace muster::core

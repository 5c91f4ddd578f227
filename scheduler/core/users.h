// Users: which of them may run jobs, and which jobs are those of an earlier account of the same name.
#pragma once

#include <string>

#include "common/base/result.h"
#include "scheduler/core/state.h"
#include "scheduler/policy/queue_access.h"

namespace muster::core {

// An empty record if the user is unknown.
const pb::UserRecord& UserOf(const State& state, const std::string& name);
policy::Person PersonOf(const State& state, const std::string& name);

// The id to compare with UserRecord.first_job: that of the job's array or experiment, or else its own.
uint64_t OriginOf(const pb::JobRecord& job);
// Why the job may not run, for its user's sake. Empty if it may.
std::string WhyUserMayNotRun(const State& state, const pb::JobRecord& job);

// Has the user's jobs looked at again: those that hold resources at once, and the others by ReviewSomeJobs.
void ReviewJobsOf(State& state, const std::string& user);
// One batch's worth of those. It cancels the jobs of a removed user.
void ReviewSomeJobs(State& state);

// Fails if a submit host has a new uid for an account that the scheduler's host has as before.
Status Handle(State& state, const SeeUser& input);
Status Handle(State& state, const DisableUser& input);
Status Handle(State& state, const EnableUser& input);
Status Handle(State& state, Audited input);

// The key of UserRecord.uids for a scheduler's host.
inline std::string SchedulerHostKey(const std::string& host_name) { return "scheduler:" + host_name; }

}  // namespace muster::core

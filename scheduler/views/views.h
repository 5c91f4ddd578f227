// The scheduler's records as the API shows them.
#pragma once

#include "proto/api.pb.h"
#include "scheduler/core/state.h"
#include "scheduler/store/store.h"

namespace muster::scheduler {

// The view lacks the job's attempts and events.
pb::Job ViewOf(pb::JobRecord record);
// Fills in the brief form of a job that listings use.
void WriteLine(const pb::JobRecord& record, pb::JobLine& line);
// The view of a stored job. If the job has been removed, the view has only its id.
Result<pb::Job> CurrentView(const store::Store& store, uint64_t id);

// Sets the usage of the job's running replicas from their nodes' newest heartbeats.
void AddLiveUsage(const core::State& state, const std::string& attempt_uid, pb::Job& job);
pb::Node ViewOf(const core::Node& node, const core::State& state);

}  // namespace muster::scheduler

// The scheduler's records as the API shows them.
#pragma once

#include "proto/api.pb.h"
#include "scheduler/core/state.h"
#include "scheduler/store/store.h"

namespace muster::server {

// Without attempts and events.
pb::Job ViewOf(pb::JobRecord record);
void WriteLine(const pb::JobRecord& record, pb::JobLine& line);
// Of one that has been removed, only the id is left.
Result<pb::Job> CurrentView(const store::Store& store, uint64_t id);
// What others than its owner see: no values of variables, no output and no files.
pb::Job Public(pb::Job job);
// Of its running replicas, from their nodes' newest heartbeats.
void AddLiveUsage(const core::State& state, const std::string& attempt_uid, pb::Job& job);
pb::Node ViewOf(const core::Node& node, const core::State& state);

}  // namespace muster::server

// The scheduler's records as the API shows them.
#pragma once

#include "proto/api.pb.h"
#include "scheduler/core/state.h"

namespace muster::server {

// Without attempts and events.
pb::Job ViewOf(pb::JobRecord record);
pb::Node ViewOf(const core::Node& node, const core::State& state);

}  // namespace muster::server

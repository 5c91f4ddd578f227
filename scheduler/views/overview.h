// The whole cluster at a glance.
#pragma once

#include "proto/console_api.pb.h"
#include "scheduler/engine/engine.h"

namespace muster::server {

// Without who asks, and without failed jobs.
pb::Overview MakeOverview(const Committed& committed, Millis idle_gpu_after);
// Also puts the concerns in order, and cuts them to their limit.
Status AddRecentFailures(const store::Store& store, pb::Overview& overview);

struct GpuLoad {
  std::optional<double> percent;
  double memory_mib = 0;
};
// Of the GPUs that it holds, as far as they have readings.
GpuLoad LoadOf(const core::State& state, const pb::JobRecord& job);

}  // namespace muster::server

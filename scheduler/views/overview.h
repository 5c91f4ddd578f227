// The overview of the whole cluster that the consoles and the Prometheus page show.
#pragma once

#include "proto/console_api.pb.h"
#include "scheduler/auth/caller.h"
#include "scheduler/engine/engine.h"

namespace muster::scheduler {

// Leaves out the caller's identity, and the concerns about failed jobs (see AddRecentFailures).
pb::Overview MakeOverview(const Committed& committed, const Caller& caller, Millis idle_gpu_after);
// Adds concerns for a few jobs that failed in the last hour. Then puts urgent concerns first, and cuts the
// list to its limit.
Status AddRecentFailures(const store::Store& store, const Caller& caller, pb::Overview& overview);

struct GpuLoad {
  std::optional<double> percent;
  double memory_mib = 0;
};
// The mean utilization and total used memory of the job's GPUs, counting those that have a reading.
GpuLoad LoadOf(const core::State& state, const pb::JobRecord& job);

}  // namespace muster::scheduler

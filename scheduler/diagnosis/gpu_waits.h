// Tells from a gang's GPU readings which GPUs only wait in a collective.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "proto/health.pb.h"
#include "proto/node.pb.h"

namespace muster::diagnosis {

// The newest activity sample and GPU readings of one replica.
struct ReplicaActivity {
  const pb::ActivitySample* sample;
  std::vector<const pb::GpuReading*> gpus = {};
  // Other jobs may be on its GPU, so a reading can show that it rests, but not that it works or waits.
  bool shares_gpu = false;
};

// Whether a GPU of `gang` runs a kernel that only waits, as NCCL's do for a missing peer.
bool Spins(const pb::GpuReading& gpu, std::span<const ReplicaActivity> gang);

struct GpuWaits {
  bool any = false;
  // The one worker whose GPU does not wait, if those of all the others do.
  std::optional<uint32_t> awaited_worker;
};

GpuWaits FindGpuWaits(std::span<const ReplicaActivity> gang);

}  // namespace muster::diagnosis

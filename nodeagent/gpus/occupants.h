// Tells whose the processes on a GPU are: a job's, a stranger's, or harmless.
#pragma once

#include <sys/types.h>

#include <optional>
#include <span>

#include "nodeagent/gpus/settings.h"
#include "proto/gpu_helper.pb.h"

namespace muster::agent {

// A replica that has been given the GPU, or a part of it.
struct GpuHolder {
  // The replica's key.
  std::string replica;
  uint64_t job = 0;
  // 0 until the replica has a supervisor.
  pid_t supervisor = 0;
  // 0: all of the GPU.
  double share = 0;
  // FindOccupants fills this in.
  uint64_t used_mib = 0;
};

// Fills in the sample's `strangers`, `busy`, `processes` and `memory_mib_by_job`. It reads /proc and looks up
// accounts, so it may block.
void FindOccupants(const pb::HostGpu& gpu, std::span<GpuHolder> holders, const GpuSettings& settings,
                   pb::GpuSample& sample);

struct Overuse {
  std::string replica;
  // Completes "was stopped:".
  std::string why;
};
// The holder that is furthest over its share of the GPU's memory, if it is well over, and too little is free
// for another to have its own share.
std::optional<Overuse> FindOveruse(const pb::Gpu& gpu, uint64_t used_mib, std::span<const GpuHolder> holders);

}  // namespace muster::agent

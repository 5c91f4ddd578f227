// What an error event of NVIDIA's driver means for a GPU and its jobs.
#pragma once

#include "nodeagent/gpus/settings.h"
#include "proto/gpu_helper.pb.h"

namespace muster::agent {

struct EventEffect {
  enum class Kind {
    // The driver's recovery action, which the next sample has, says what must be done.
    kNone,
    // The jobs must start again, and the GPU stays in service.
    kInterruption,
    // The GPU must not be used again before an administrator has seen to it.
    kFault,
  };
  Kind kind = Kind::kNone;
  std::string message = {};
};

// `gpu` is one of those of the event's card.
EventEffect EffectOf(const pb::GpuEvent& event, const pb::HostGpu& gpu, const GpuSettings& settings);

}  // namespace muster::agent

// Finds out whether CUDA starts on a GPU. NVML can read a GPU on which it does not.
#pragma once

#include "common/base/result.h"
#include "proto/gpu_helper.pb.h"

namespace muster::agent {

// Returns CUDA's number for the GPU. CUDA reads its variables only once, so the process must not have probed
// before. As a side effect the driver creates /dev/nvidia-uvm, which a container cannot do.
Result<uint32_t> ProbeCuda(const pb::HelperRequest::Probe& probe);

}  // namespace muster::agent

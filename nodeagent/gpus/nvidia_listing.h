// Lists the host's NVIDIA GPUs, with their MIG devices and their distances.
#pragma once

#include "proto/gpu_helper.pb.h"

namespace muster::agent {

// As Accelerator::List. It opens every card.
pb::GpuListing ListNvidiaGpus();

}  // namespace muster::agent

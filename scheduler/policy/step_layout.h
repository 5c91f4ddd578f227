#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "proto/job.pb.h"

namespace muster::policy {

// Where a step's tasks go among its job's replicas.

struct StepCapacity {
  uint32_t cpus;
  uint32_t free_cpus;
  std::vector<std::string> free_gpus;
};

// One room for each replica. The parts are by rising position.
std::optional<std::vector<pb::Step::Part>> LayOutStep(const pb::StepShape& shape,
                                                      std::span<const StepCapacity> capacities);

}  // namespace muster::policy

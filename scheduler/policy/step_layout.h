// Where a step's tasks go among its job's replicas.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "proto/job.pb.h"

namespace muster::policy {

// What one replica has, and how much of that other steps leave free.
struct StepCapacity {
  uint32_t cpus;
  uint32_t free_cpus;
  std::vector<std::string> free_gpus;
};

// `capacities` has one entry per replica. Returns the step's parts by rising replica position, or nothing if
// the step does not fit.
std::optional<std::vector<pb::Step::Part>> LayOutStep(const pb::StepShape& shape,
                                                      std::span<const StepCapacity> capacities);

}  // namespace muster::policy

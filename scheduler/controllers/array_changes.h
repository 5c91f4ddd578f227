// Passes a user's change of a job on to the core, and for an array also to the array's elements.
#pragma once

#include "scheduler/engine/engine.h"

namespace muster::server {

// Makes the core's input for one job or element.
using InputFor = std::function<core::Input(const pb::JobRecord&)>;

enum class ArrayScope {
  // The change goes to the job alone, which may be an element that has not started.
  kJob,
  // It also goes to each element of an array that has become a job, as far as that element accepts it.
  kJobAndElements,
  // The same, but an element that has not started is refused.
  kStartedOnes,
};

// `job` is from FindJob. Returns its id, which for an element that had not started is new.
Result<uint64_t> ApplyChange(Engine& engine, pb::JobRecord job, ArrayScope scope, const InputFor& input_for);

}  // namespace muster::server

// Passes a user's change of a job on to the core, and for an array also to the array's elements.
#pragma once

#include "scheduler/engine/engine.h"

namespace muster::scheduler {

// Makes the core's input for one job or element.
using InputFor = std::function<core::Input(const pb::JobRecord&)>;

enum class ArrayScope {
  // The change goes to the job alone, which may be an element that has not started.
  kJob,
  // The change also goes to each element of an array that has become a job. An element may refuse it.
  kJobAndElements,
  // Like kJobAndElements, but fails if the job is itself an element that has not started.
  kStartedOnes,
};

// `job` comes from FindJob. Returns the job's id, which is new if `job` was an element that had not started.
Result<uint64_t> ApplyChange(Engine& engine, pb::JobRecord job, ArrayScope scope, const InputFor& input_for);

}  // namespace muster::scheduler

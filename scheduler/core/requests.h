// What users ask of jobs. A refusal changes nothing.
#pragma once

#include "common/base/result.h"
#include "scheduler/core/state.h"

namespace muster::core {

// Refuses a stale attempt.
Status Handle(State& state, const Checkpointed& input);
// These two do nothing to an attempt that has moved on.
Status Handle(State& state, const LogTails& input);
Status Handle(State& state, const Notice& input);
Status Handle(State& state, Configure input);
// Does nothing to a job that has finished.
Status Handle(State& state, const Cancel& input);
Status Handle(State& state, const SendSignal& input);
Status Handle(State& state, const SetHeld& input);
Status Handle(State& state, const Requeue& input);
Status Handle(State& state, const Remove& input);
Status Handle(State& state, const Expire& input);
Status Handle(State& state, const Restored& input);

}  // namespace muster::core

// Handles requests about existing jobs, and other inputs that have no file of their own. A refusal changes
// nothing.
#pragma once

#include "common/base/result.h"
#include "scheduler/core/state.h"

namespace muster::core {

// Does nothing to a job that has finished.
Status Handle(State& state, const Checkpointed& input);
// LogTails and Notice are ignored if the attempt that they name has moved on.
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
Status Handle(State& state, const UploadedLate& input);
Status Handle(State& state, const FilesDrained& input);
Status Handle(State& state, const BuildShared& input);
Status Handle(State& state, const Restored& input);

}  // namespace muster::core

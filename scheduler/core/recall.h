// Takes back the attempts that began after the backup which the store was restored from. Their nodes have the
// jobs' records, as the scheduler signed them.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

Status Handle(State& state, Recalled input);
// Fails with kUnavailable while a node may still hand back an attempt of `job`. Until then, nobody is to be
// told that the job has ended or does not exist.
Status CheckNoRecallIsDue(const State& state, uint64_t job);

}  // namespace muster::core

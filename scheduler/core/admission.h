#pragma once

#include "common/base/result.h"
#include "scheduler/core/state.h"

namespace muster::core {

// Which jobs are taken, and in what shape.

Status Handle(State& state, Submit input);
Status Handle(State& state, TakeId input);
// An array takes its waiting elements along.
Status Handle(State& state, const Amend& input);
// Whether it would be taken. It gets its final shape.
Status Admit(const State& state, Submit& input);
// Whether the user may have one more unfinished job.
Status CheckRoom(const State& state, const std::string& user);

}  // namespace muster::core

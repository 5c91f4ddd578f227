#pragma once

#include <optional>

#include "common/base/result.h"
#include "scheduler/core/state.h"

namespace muster::core {

// An array waits in the queue for its elements, which become jobs of their own as they start.

// The position of the first element from `from` on whose byte is one of these, or npos.
size_t FindElement(const pb::JobRecord& array, std::string_view bytes, size_t from = 0);

// The element that is to start next or, if none may, why not.
struct Turn {
  size_t position = 0;
  pb::Reason::Value reason = pb::Reason::NONE;
  std::string message = {};
};
// Some element must be pending.
Turn NextTurn(State& state, const pb::JobRecord& array);
// Makes the next element active, and a job if it is none yet.
pb::JobRecord& TakeTurn(State& state, pb::JobRecord& array);

// A job's byte in its array. It is active if it has none.
char ElementState(State& state, const pb::JobRecord& job);
// Does nothing for a job without an array.
void SetElementState(State& state, const pb::JobRecord& job, char byte);
// Those that are pending, or all.
void CancelElements(State& state, pb::JobRecord& array, bool active_too);

// What an element of the array `job` looks like while it is no job itself; its id is 0. Absent if the array
// has no such index, or that element has started.
std::optional<pb::JobRecord> UnstartedElement(pb::JobRecord job, uint32_t index);
Status Handle(State& state, const Detach& input);

// Lets an element run although its array is held, until that is held anew.
void ExemptFromHold(State& state, pb::JobRecord& job);
void EndExemptions(State& state, const pb::JobRecord& array);

}  // namespace muster::core

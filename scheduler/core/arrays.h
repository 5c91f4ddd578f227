// Job arrays. An array waits in the queue on behalf of its elements, which become jobs of their own as they
// start. JobRecord.elements holds one state byte per element (see jobspec::element); a "position" is an
// offset into those bytes, and an "index" is the number that the user sees.
#pragma once

#include <optional>

#include "common/base/result.h"
#include "scheduler/core/state.h"

namespace muster::core {

// The first position, at or after `from`, of an element whose state is one of `bytes`; npos if there is none.
size_t FindElement(const pb::JobRecord& array, std::string_view bytes, size_t from = 0);

// The element that is to start next or, if `reason` is not NONE, why no element may start.
struct NextElement {
  size_t position = 0;
  pb::Reason::Value reason = pb::Reason::NONE;
  std::string message = {};
};
// The array must have a pending element.
NextElement FindNextElement(State& state, const pb::JobRecord& array);
// Marks the next element as active and returns its job, which is created if need be. FindNextElement must
// allow it.
pb::JobRecord& StartNextElement(State& state, pb::JobRecord& array);

// The state byte of `job` in its array. kActive if the job belongs to no unfinished array.
char ElementState(State& state, const pb::JobRecord& job);
// Sets the state byte of `job` in its array. Does nothing if the job belongs to no unfinished array.
void SetElementState(State& state, const pb::JobRecord& job, char byte);
// Cancels the array's elements that are not active and, with `active_too`, the active ones as well.
void CancelElements(State& state, pb::JobRecord& array, bool active_too);

// A stand-in record, with id 0, for the element `index` of the array `job` while that element has no job of
// its own. Absent if the array has no such index, or the element has become a job.
std::optional<pb::JobRecord> UnstartedElement(pb::JobRecord job, uint32_t index);
Status Handle(State& state, const Detach& input);

// Lets the element `job` run although its array is held, until the array is held again.
void ExemptFromHold(State& state, pb::JobRecord& job);
// Undoes ExemptFromHold for every element of the array.
void EndExemptions(State& state, const pb::JobRecord& array);

}  // namespace muster::core

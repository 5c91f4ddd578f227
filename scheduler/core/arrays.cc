#include "scheduler/core/arrays.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "jobspec/model/spec.h"
#include "scheduler/core/dependencies.h"

namespace muster::core {
namespace {

using pb::Reason;
namespace element = jobspec::element;

pb::JobRecord& JobAt(State& state, const pb::JobRecord& array, size_t position) {
  const uint32_t index = ArrayOf(state, array).indices[position];
  if (const auto known = state.elements.find({array.id(), index}); known != state.elements.end())
    return state.jobs.at(known->second);
  pb::JobRecord fresh;
  fresh.set_user(array.user());
  fresh.set_array(array.id());
  fresh.set_array_index(index);
  fresh.set_checkpoint_tree(array.checkpoint_tree());
  if (array.has_files()) *fresh.mutable_files() = array.files();
  fresh.set_resume_dir(array.resume_dir());
  *fresh.mutable_spec() = array.spec();
  *fresh.mutable_submitted_at() = array.submitted_at();
  pb::JobRecord& job = CreateJob(state, std::move(fresh));
  // It may outlive its array.
  pb::PayloadRecord& payload = *state.effects.records.emplace_back().mutable_payload();
  payload.set_job(job.id());
  payload.set_copy_of(array.id());
  state.changed_jobs.insert(job.id());
  return job;
}

}  // namespace

// find_first_of would make a call for each element.
size_t FindElement(const pb::JobRecord& array, std::string_view bytes, size_t from) {
  size_t first = std::string::npos;
  for (const char byte : bytes)
    first = std::min(first, std::string_view(array.elements()).substr(0, first).find(byte, from));
  return first;
}

NextElement FindNextElement(State& state, const pb::JobRecord& array) {
  const std::string& elements = array.elements();
  const Dependencies dependencies(state, array);
  NextElement turn{.reason = Reason::HELD,
                   .message = array.held() ? Format("held until `muster release {}`", array.id())
                                           : "its elements that have yet to run are held"};
  const std::string_view ready = array.held() ? std::string_view(&element::kWaiting, 1) : element::kReady;
  for (size_t at = 0; (at = FindElement(array, ready, at)) != std::string::npos; ++at) {
    if (array.held() && !JobAt(state, array, at).released_alone()) continue;
    const Reason::Value reason = dependencies.At(at);
    if (turn.reason == Reason::HELD || reason != Reason::DEPENDENCY_FAILED) turn = {at, reason};
    if (reason == Reason::NONE || !dependencies.is_uneven()) break;
  }
  if (turn.reason == Reason::HELD) return turn;
  if (turn.reason != Reason::NONE)
    return {.reason = turn.reason, .message = dependencies.Explain(turn.reason)};
  const uint32_t limit = ArrayOf(state, array).limit;
  if (limit == 0 || std::ranges::count(elements, element::kActive) < limit) return turn;
  return {.reason = Reason::ARRAY_LIMIT,
          .message = Format("it runs at most {} at once", Count(limit, "element"))};
}

pb::JobRecord& StartNextElement(State& state, pb::JobRecord& array) {
  const NextElement turn = FindNextElement(state, array);
  MUSTER_CHECK(turn.reason == Reason::NONE);
  if (!array.has_started_at()) *array.mutable_started_at() = ToTimestamp(state.now.wall_micros);
  pb::JobRecord& job = JobAt(state, array, turn.position);
  SetElementState(state, job, element::kActive);
  return job;
}

char ElementState(State& state, const pb::JobRecord& job) {
  const pb::JobRecord* array = FindUnfinished(state, job.array());
  return array == nullptr ? element::kActive
                          : array->elements()[*ArrayOf(state, *array).PositionOf(job.array_index())];
}

void SetElementState(State& state, const pb::JobRecord& job, char byte) {
  pb::JobRecord* array = FindUnfinished(state, job.array());
  if (array == nullptr) return;
  const size_t position = *ArrayOf(state, *array).PositionOf(job.array_index());
  if (std::exchange((*array->mutable_elements())[position], byte) == byte) return;
  if (byte == element::kFailed)
    array->set_highest_exit_code(std::max(array->highest_exit_code(), job.exit_code()));
  MarkChanged(state, *array);
  InformDependents(state, *array, position);
}

void CancelElements(State& state, pb::JobRecord& array, bool active_too) {
  // Of those that wait. They cannot start meanwhile, and all at once would hold the scheduler up for seconds.
  constexpr size_t kCancelledPerBatch = 128;
  if (state.partly_cancelled.contains(array.id())) return;
  const auto cancel = [&](pb::JobRecord& job) {
    if (job.cancel_requested()) return false;
    job.set_cancel_requested(true);
    MarkChanged(state, job);
    return true;
  };
  for (size_t at = 0; active_too && (at = array.elements().find(element::kActive, at)) != std::string::npos;
       ++at) {
    const auto entry = state.elements.find({array.id(), ArrayOf(state, array).indices[at]});
    if (pb::JobRecord* job = entry == state.elements.end() ? nullptr : FindUnfinished(state, entry->second))
      cancel(*job);
  }
  size_t cancelled = 0;
  for (auto entry = state.elements.lower_bound({array.id(), 0});
       entry != state.elements.end() && entry->first.first == array.id() && cancelled < kCancelledPerBatch;
       ++entry) {
    pb::JobRecord* job = FindUnfinished(state, entry->second);
    if (job != nullptr && ElementState(state, *job) != element::kActive && cancel(*job)) ++cancelled;
  }
  if (cancelled == kCancelledPerBatch) state.partly_cancelled.insert(array.id());
  if (array.elements().find(element::kUnstarted) == std::string::npos) return;
  std::ranges::replace(*array.mutable_elements(), element::kUnstarted, element::kSkipped);
  state.changed_jobs.insert(array.id());
  InformDependents(state, array);
}

void ExemptFromHold(State& state, pb::JobRecord& job) {
  const pb::JobRecord* array = FindUnfinished(state, job.array());
  if (array == nullptr || !array->held()) return;
  job.set_released_alone(true);
  MarkChanged(state, job);
  MarkChanged(state, *array);
}

void EndExemptions(State& state, const pb::JobRecord& array) {
  for (auto entry = state.elements.lower_bound({array.id(), 0});
       entry != state.elements.end() && entry->first.first == array.id(); ++entry) {
    pb::JobRecord& job = state.jobs.at(entry->second);
    if (job.released_alone()) state.changed_jobs.insert(job.id());
    job.clear_released_alone();
  }
}

Status Handle(State& state, const Detach& input) {
  if (state.elements.contains({input.array, input.index})) return {};
  const pb::JobRecord* array = FindUnfinished(state, input.array);
  const auto position =
      array != nullptr && IsArray(*array) ? ArrayOf(state, *array).PositionOf(input.index) : std::nullopt;
  if (!position || array->elements()[*position] != element::kUnstarted) {
    return Error{ErrorCode::kConflict,
                 Format("job {}_{} was cancelled with its array", input.array, input.index)};
  }
  const pb::JobRecord& job = JobAt(state, *array, *position);
  SetElementState(state, job, element::kWaiting);
  MarkChanged(state, job);
  return {};
}

std::optional<pb::JobRecord> UnstartedElement(pb::JobRecord job, uint32_t index) {
  const uint64_t array = job.id();
  const auto position =
      IsArray(job) ? jobspec::ParseArray(job.spec().array())->PositionOf(index) : std::nullopt;
  const char byte = position ? job.elements()[*position] : '\0';
  if (byte != jobspec::element::kUnstarted && byte != jobspec::element::kSkipped) return std::nullopt;
  job.clear_id();
  job.clear_elements();
  job.clear_started_at();
  job.set_array(array);
  job.set_array_index(index);
  if (byte == jobspec::element::kUnstarted) return job;
  SetState(job, pb::JobState::CANCELLED, pb::Reason::CANCELLED, "cancelled");
  job.set_exit_code(jobspec::kStoppedExitCode);
  if (!job.has_ended_at()) *job.mutable_ended_at() = job.submitted_at();
  return job;
}

}  // namespace muster::core

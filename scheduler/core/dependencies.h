// What a job waits for before it may join the queue: its dependencies on other jobs, and its begin time.
#pragma once

#include <optional>
#include <span>

#include "scheduler/core/state.h"

namespace muster::core {

// Turns each term of a new job's dependency into a condition in its record. `awaited` has, for each term, the
// stored record of the job that the term names.
void AddConditions(State& state, pb::JobRecord& job, std::span<const pb::JobRecord> awaited);
// Subscribes a job, such as one loaded from the store, to changes of the jobs that its conditions name.
void WatchConditions(State& state, const pb::JobRecord& job);
// Unsubscribes a job that is starting, and clears its conditions.
void DropConditions(State& state, pb::JobRecord& job);
// Unsubscribes a job that has ended. The job keeps its conditions, in case it is requeued.
void IgnoreConditions(State& state, const pb::JobRecord& job);
// Re-evaluates a requeued job's conditions and subscribes it again. `awaited` has the stored records of the
// jobs that the conditions name.
void ReviveConditions(State& state, pb::JobRecord& job, std::span<const pb::JobRecord> awaited);

// Updates the jobs that depend on `job` after it has started or ended or, with a `position`, after that
// element of the array `job` has changed state. Of an end, only a batch's worth of them hear at once, and the
// others through the next two functions.
void InformDependents(State& state, const pb::JobRecord& job, std::optional<size_t> position = {});
// Works off a batch's worth of State::untold_ends.
void InformSomeDependents(State& state);
// Call it before a finished job is deleted or runs again, since its record is all that tells of its end after
// a restart.
void InformRemainingDependents(State& state, uint64_t job);
// Makes the next Plan look again at the jobs that depend on `job`.
void WakeDependents(State& state, uint64_t job);

// Evaluates a job's conditions and begin time as of now. If the job waits for a time, the constructor sets
// the job's entry in State::alarms.
class Dependencies {
 public:
  Dependencies(State& state, const pb::JobRecord& job);

  // Why the job, or the array's element at `position`, may not join the queue yet. NONE if it may.
  [[nodiscard]] pb::Reason::Value At(size_t position) const;
  // Whether At may give different answers for different elements of the array.
  [[nodiscard]] bool is_uneven() const { return !uneven_.empty(); }
  // The message for users that goes with a reason from At.
  [[nodiscard]] std::string Explain(pb::Reason::Value reason) const;

 private:
  pb::Condition::Standing Evaluate(State& state, const pb::Condition& condition) const;
  [[nodiscard]] pb::Condition::Standing Combine(pb::Condition::Standing a, pb::Condition::Standing b) const;

  const pb::JobRecord& job_;
  // The combined result of the conditions that are the same for all elements.
  pb::Condition::Standing even_;
  // The conditions that have one result per element.
  std::vector<const pb::Condition*> uneven_;
  int64_t begin_micros_;
  bool is_early_ = false;
  // A job that this job depends on has ended, but some of its processes may still be running.
  bool is_unconfirmed_ = false;
};

}  // namespace muster::core

#pragma once

#include <optional>
#include <span>

#include "scheduler/core/state.h"

namespace muster::core {

// What a job waits for before it may queue: its dependency and its begin time.

// `awaited` has the job that each term names, as the store had it.
void AddConditions(State& state, pb::JobRecord& job, std::span<const pb::JobRecord> awaited);
// For a job from the store.
void WatchConditions(State& state, const pb::JobRecord& job);
// For one that starts.
void DropConditions(State& state, pb::JobRecord& job);
// One that ends keeps them, in case it is requeued. `awaited` then has the stored jobs that they name.
void IgnoreConditions(State& state, const pb::JobRecord& job);
void ReviveConditions(State& state, pb::JobRecord& job, std::span<const pb::JobRecord> awaited);

// Tells those who depend on it that it has started or ended or, with a `position`, that an element has.
void InformDependents(State& state, const pb::JobRecord& job, std::optional<size_t> position = {});
// Has them looked at again.
void WakeDependents(State& state, uint64_t job);

// Sets the job's alarm if time alone may open it.
class Dependencies {
 public:
  Dependencies(State& state, const pb::JobRecord& job);

  // NONE if the job, or its element at this position, may queue.
  [[nodiscard]] pb::Reason::Value At(size_t position) const;
  // Elements may differ.
  [[nodiscard]] bool is_uneven() const { return !uneven_.empty(); }
  [[nodiscard]] std::string Explain(pb::Reason::Value reason) const;

 private:
  pb::Condition::Standing Evaluate(State& state, const pb::Condition& condition) const;
  [[nodiscard]] pb::Condition::Standing Combine(pb::Condition::Standing a, pb::Condition::Standing b) const;

  const pb::JobRecord& job_;
  // Of the conditions that are the same for all elements.
  pb::Condition::Standing even_;
  std::vector<const pb::Condition*> uneven_;
  int64_t begin_micros_;
  bool is_early_ = false;
  bool is_unconfirmed_ = false;
};

}  // namespace muster::core

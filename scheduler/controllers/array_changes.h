// Passes a user's change of a job on to the core, and for an array also to the array's elements.
#pragma once

#include "scheduler/engine/idempotency.h"

namespace muster::scheduler {

// Makes the core's input for one job or element.
using InputFor = std::function<core::Input(const pb::JobRecord&)>;

// Which of an array's elements get a change that is made to the array. An element may refuse it.
enum class Elements { kNone, kUnfinished, kAll };

struct JobChange {
  Elements elements = Elements::kNone;
  // Whether to refuse the change if the job is itself an element that has not started.
  bool needs_start = false;
  // Whether an array must start no further element while the change goes through its elements.
  bool cancels = false;
  InputFor input_for = {};

  // As for ApplyOnce.
  std::string user = {};
  std::string key = {};
  std::shared_ptr<const google::protobuf::Message> request = {};
  // Called in the batch that completes the change.
  std::function<void(const pb::JobRecord&)> on_applied = {};
  // One of these two is called, once. The id is new if the job was an element that had not started.
  Answer answer = {};
  std::function<void(const Error&)> on_error = {};
};

// `job` comes from FindJob; an error in it matters only if the change has not been made before. A large array
// is changed in slices, one for each commit, so that it holds nobody up. A crash may leave it changed in
// part. The same request with the same key then goes on from there.
void ApplyChange(Engine& engine, const Result<pb::JobRecord>& job, JobChange change);

}  // namespace muster::scheduler

// How an attempt went, from what its replicas have reported so far.
#pragma once

#include <optional>

#include "proto/job.pb.h"

namespace muster::core {

struct Verdict {
  // Every process that the job waits for exited with code 0, without having been told to stop.
  bool succeeded = false;
  // If the attempt has not succeeded: the fault that most likely came first, if there is a fault yet. This
  // may change until all replicas have ended.
  std::optional<pb::Failure> failure;
  // With a failure: when the earliest fault came about, often by a node's clock.
  int64_t failed_micros = 0;
};

Verdict OutcomeOf(const pb::JobSpec& spec, const pb::Attempt& attempt);

bool HasEnded(const pb::Replica& replica);
// Whether the replica was killed for its node's lack of memory, although it kept to what it had reserved.
bool WasWithinItsMemory(const pb::Replica& replica);

// The state for a replica whose node says that it has ended: SUCCEEDED, FAILED or STOPPED.
pb::Replica::State FinalState(const pb::Replica& replica);

}  // namespace muster::core

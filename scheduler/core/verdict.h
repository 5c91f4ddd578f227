// How an attempt went, from what its replicas have reported so far.
#pragma once

#include <optional>

#include "proto/job.pb.h"

namespace muster::core {

struct Verdict {
  // Every awaited process exited 0 unprompted.
  bool succeeded = false;
  // Otherwise the first real fault, if there is one yet. It is provisional until all replicas have ended.
  std::optional<pb::Failure> failure;
};

Verdict OutcomeOf(const pb::JobSpec& spec, const pb::Attempt& attempt);

bool HasEnded(const pb::Replica& replica);

// For a replica whose node says that it has ended: SUCCEEDED, FAILED or STOPPED.
pb::Replica::State FinalState(const pb::Replica& replica);

}  // namespace muster::core

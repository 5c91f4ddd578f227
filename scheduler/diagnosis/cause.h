// Finds the rank that a failure began with, and what is to blame, from the end of each rank's output. No I/O.
#pragma once

#include <map>

#include "proto/job.pb.h"
#include "scheduler/diagnosis/signatures.h"

namespace muster::diagnosis {

// The last kTailLines lines of output, by rank.
using Tails = std::map<uint32_t, std::string>;
inline constexpr uint32_t kTailLines = 200;

// The ranks whose output FindCause should get. In a large gang, the ranks that failed first are preferred.
std::vector<uint32_t> RanksToRead(const pb::Attempt& attempt);
// Refines `failure`, which so far rests on exit codes and node reports alone. `site` has the site's own
// signatures. The failure's `action` is left to the caller.
pb::Failure FindCause(pb::Failure failure, const pb::JobSpec& spec, const pb::Attempt& attempt,
                      const Tails& tails, std::span<const Signature> site);
// Sets the rank, replica and node of `failure` to those that `stall` was traced to, if any.
void PointAt(const pb::Finding& stall, const pb::Attempt& attempt, pb::Failure& failure);

}  // namespace muster::diagnosis

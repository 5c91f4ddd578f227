// Which rank a failure began with, and what is to blame, from the ranks' last output. Pure.
#pragma once

#include <map>

#include "proto/job.pb.h"
#include "scheduler/diagnosis/signatures.h"

namespace muster::diagnosis {

// By rank.
using Tails = std::map<uint32_t, std::string>;
inline constexpr uint32_t kTailLines = 200;

// Of a large gang, those that ended first.
std::vector<uint32_t> RanksToRead(const pb::Attempt& attempt);
// `failure` is what exit codes and nodes tell. It leaves `action` to the caller.
pb::Failure FindCause(pb::Failure failure, const pb::JobSpec& spec, const pb::Attempt& attempt,
                      const Tails& tails, std::span<const Signature> site);
// Names the rank or node that a stall was traced to, if any.
void PointAt(const pb::Finding& stall, const pb::Attempt& attempt, pb::Failure& failure);

}  // namespace muster::diagnosis

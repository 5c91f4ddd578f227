// Explains why a job is too large for the cluster.
#pragma once

#include "common/base/result.h"
#include "scheduler/policy/rules.h"
#include "scheduler/policy/supply.h"

namespace muster::policy {

// For a job that would not fit even if all nodes were idle: an error that says what is short, with a hint at
// what would fit.
Error ExplainShortfall(const pb::JobSpec& spec, const Supply& supply, const Rules& rules);

}  // namespace muster::policy

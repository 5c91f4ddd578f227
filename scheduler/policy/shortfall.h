#pragma once

#include "common/base/result.h"
#include "scheduler/policy/rules.h"
#include "scheduler/policy/supply.h"

namespace muster::policy {

// For a job that the nodes could not hold even if all were idle: what is short, and what would fit.
Error ExplainShortfall(const pb::JobSpec& spec, const Supply& supply, const Rules& rules);

}  // namespace muster::policy

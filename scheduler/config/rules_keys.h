// The keys of the configuration that say how the cluster is shared.
#pragma once

#include <vector>

#include "common/config/config_file.h"
#include "scheduler/policy/rules.h"

namespace muster::scheduler {

std::vector<ConfigKey> RulesKeys(policy::Rules& rules);
// Checks the rules as a whole, once all keys have been read.
Status CheckRules(const policy::Rules& rules);

}  // namespace muster::scheduler

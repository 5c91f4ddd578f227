#pragma once

#include <vector>

#include "common/config/config_file.h"
#include "scheduler/policy/rules.h"

namespace muster::server {

// The keys of the configuration that say how the cluster is shared.
std::vector<ConfigKey> RulesKeys(policy::Rules& rules);
// What no single key shows.
Status CheckRules(const policy::Rules& rules);

}  // namespace muster::server

// Runs the server of the node's own PMIx library, through which Open MPI's ranks find each other.
#pragma once

#include "nodeagent/pmi/gatherer.h"
#include "nodeagent/pmi/ranks.h"
#include "proto/supervisor.pb.h"

namespace muster::pmi {

// Loads the library, and tells it of the step. `hosts` has the PmixHost of each of the step's parts. Returns
// the port of 127.0.0.1 at which the library listens. Call it at most once in a process.
Result<uint32_t> StartPmix(const pb::PmiPlan& plan, const std::vector<std::string>& hosts, Ranks& ranks,
                           Gatherer& gatherer);

}  // namespace muster::pmi

// What users see of others' jobs. Arguments, setups and the texts of failures often hold credentials.
#pragma once

#include <string>

#include "proto/api.pb.h"
#include "scheduler/auth/caller.h"

namespace muster::scheduler {

// `job`, the view of `record`, with only what the caller may see.
pb::Job ViewFor(const Caller& caller, const pb::JobRecord& record, pb::Job job);
pb::Event ViewFor(const Caller& caller, pb::Event event);
std::string MessageFor(const Caller& caller, const pb::JobRecord& job);
std::string MessageFor(const Caller& caller, const pb::JobRecord& job, const pb::Finding& finding);

}  // namespace muster::scheduler

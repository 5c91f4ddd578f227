// Gives a request with a key one effect, however often it arrives.
#pragma once

#include <google/protobuf/message.h>

#include "scheduler/server/api.h"

namespace muster::server {

// Calls `apply`, which changes the engine and returns the job concerned or 0, unless that has been done
// under this key for an equal `request`. Either way `answer` gets the job after the commit.
Status Once(const Call& call, const std::string& key, const google::protobuf::Message& request,
            const std::function<Result<uint64_t>()>& apply, std::function<void(uint64_t)> answer);

// The environment and the files are no part of what makes it the same request: they differ from run to run.
pb::JobSpec Essence(pb::JobSpec spec);

}  // namespace muster::server

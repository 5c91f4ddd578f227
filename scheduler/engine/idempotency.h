// Gives a request with a key one effect, however often it arrives.
#pragma once

#include <google/protobuf/message.h>

#include "scheduler/engine/engine.h"

namespace muster::server {

// Gets what `apply` returned for the request, now or the first time.
using Answer = std::function<void(const Committed&, uint64_t)>;

// Calls `apply`, which changes the engine and returns the job concerned or 0, unless that has been done under
// this user's `key` for an equal `request`. Either way `answer` is called after the commit.
Status ApplyOnce(Engine& engine, const std::string& user, const std::string& key,
                 const google::protobuf::Message& request, const std::function<Result<uint64_t>()>& apply,
                 Answer answer);

// The environment and the files are no part of what makes it the same request: they differ from run to run.
pb::JobSpec SpecForDigest(pb::JobSpec spec);

}  // namespace muster::server

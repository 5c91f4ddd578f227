// Idempotency keys: a request with a key takes effect once, however often it arrives.
#pragma once

#include <google/protobuf/message.h>

#include "scheduler/engine/engine.h"

namespace muster::scheduler {

// Receives the job id that `apply` returned, in this call or when the request first arrived.
using Answer = std::function<void(const Committed&, uint64_t)>;

// Calls `apply`, which changes the engine and returns the job concerned or 0, unless an equal `request` was
// already applied under this user's `key`. Either way `answer` is called after the commit. An empty `key`
// turns the check off. On an error, such as a key reused for a different request, `answer` is not called.
Status ApplyOnce(Engine& engine, const std::string& user, const std::string& key,
                 const google::protobuf::Message& request, const std::function<Result<uint64_t>()>& apply,
                 Answer answer);

// Whether ApplyOnce would only answer. Fails where that would.
Result<bool> WasApplied(const Engine& engine, const std::string& user, const std::string& key,
                        const google::protobuf::Message& request);

// Clears the uploaded trees (snapshot, modules, images) from `spec`. They can differ between retries, so they
// must not decide whether two requests are equal.
pb::JobSpec SpecForDigest(pb::JobSpec spec);

}  // namespace muster::scheduler

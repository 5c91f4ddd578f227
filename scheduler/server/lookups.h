// From what a user names to what the store has.
#pragma once

#include "scheduler/server/engine.h"

namespace muster::server {

// By id, or by the name of the user's newest job of that name. An element that is no job yet has the id 0.
Result<pb::JobRecord> FindJob(const store::Store& store, const std::string& user,
                              const std::string& reference);
Result<pb::SecretRecord> FindSecret(const store::Store& store, const std::string& user,
                                    const std::string& name);
// With the jobs that it depends on, and the checkpoint that it starts from.
Result<core::Submit> ToSubmit(const Engine& engine, const std::string& user, pb::JobSpec spec,
                              pb::Payload payload);

}  // namespace muster::server

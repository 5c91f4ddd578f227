// From what a user names to what the store has.
#pragma once

#include "scheduler/engine/engine.h"

namespace muster::server {

// By id, or by the name of the user's newest job of that name. An element that is no job yet has the id 0.
Result<pb::JobRecord> FindJob(const store::Store& store, const std::string& user,
                              const std::string& reference);
// Finds a running or ended step, but not step 0.
Result<pb::Step> FindStep(const store::Store& store, const pb::JobRecord& job, uint32_t attempt,
                          uint32_t number);
Result<pb::SecretRecord> FindSecret(const store::Store& store, const std::string& user,
                                    const std::string& name);
// Reads the jobs that a submission depends on again. They may have ended while it waited for another thread.
Status RefreshAwaited(const store::Store& store, core::Submit& submit);
// With the jobs that it depends on, and the checkpoint that it starts from.
Result<core::Submit> ToSubmit(const Engine& engine, const std::string& user, pb::JobSpec spec,
                              pb::Payload payload);

}  // namespace muster::server

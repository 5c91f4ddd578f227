// Resolves what a user names (a job, a step, a secret, a dependency) to records in the store.
#pragma once

#include "scheduler/engine/engine.h"

namespace muster::scheduler {

// Whether the job is of the account that now has the name `user`.
bool IsOwnedBy(const store::Store& store, const pb::JobRecord& job, const std::string& user);

// Finds a job by id, an array element as ARRAY_INDEX, or else the user's newest job of that name. The record
// of an element that has not become a job has the id 0.
Result<pb::JobRecord> FindJob(const store::Store& store, const std::string& user,
                              const std::string& reference);
// Finds a running or ended step, but not step 0.
Result<pb::Step> FindStep(const store::Store& store, const pb::JobRecord& job, uint32_t attempt,
                          uint32_t number);
Result<pb::SecretRecord> FindSecret(const store::Store& store, const std::string& user,
                                    const std::string& name);
// Empty if the user has set none.
pb::NotifySettings NotifySettingsOf(const store::Store& store, const std::string& user);
// Reads `submit.awaited` from the store again. Those jobs may have ended while the submission was waiting for
// another thread.
Status RefreshAwaited(const store::Store& store, core::Submit& submit);
// Builds the core's input for a submission, with the jobs that it depends on and the files that it starts
// from. Fails if the disk is full, or if a secret or job that it names does not exist.
Result<core::Submit> ToSubmit(const Engine& engine, const std::string& user, pb::JobSpec spec,
                              pb::Payload payload);

// Builds the core's input for a requeue, with the job's array and the jobs that it depends on.
core::Requeue ToRequeue(const store::Store& store, const pb::JobRecord& job, bool hold);

}  // namespace muster::scheduler

// Checks a job against the rules of its queue and project: access, priority, time limit and quotas.
#pragma once

#include "common/base/result.h"
#include "proto/job.pb.h"
#include "scheduler/policy/rules.h"

namespace muster::policy {

// Puts a Slurm job in the first of its partitions that names a queue, and fails if none does. Partitions are
// ignored when there is only one queue.
Status ChooseQueue(const Rules& rules, pb::JobSpec& spec);
// Applies the default time limit, priority and preemptibility of the job's queue, if that queue exists.
void ApplyQueueDefaults(const Rules& rules, pb::JobSpec& spec);

// The limits of the queue that Permit does not enforce: its maximum priority, and its maximum time limit.
struct Exemptions {
  bool priority = false;
  bool time = false;
};
// Checks that the job's queue and project exist and are open to `user`, and that the job is within the
// queue's limits.
Status Permit(const Rules& rules, const std::string& user, const pb::JobSpec& spec, Exemptions exemptions);
// Fails if `amount` alone exceeds the quota of the project or the user. A preemptible job always passes.
Status CheckQuotas(const Rules& rules, const std::string& user, const pb::JobSpec& spec,
                   const Amount& amount);

}  // namespace muster::policy

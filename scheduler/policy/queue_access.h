// Who may ask for what.
#pragma once

#include "common/base/result.h"
#include "proto/job.pb.h"
#include "scheduler/policy/rules.h"

namespace muster::policy {

// Gives a Slurm job the first of its partitions that is a queue. Where no queues are configured, any will do.
Status ChooseQueue(const Rules& rules, pb::JobSpec& spec);
// Of the job's queue, if there is one of that name.
void ApplyQueueDefaults(const Rules& rules, pb::JobSpec& spec);

struct Exemptions {
  bool priority = false;
  bool time = false;
};
Status Permit(const Rules& rules, const std::string& user, const pb::JobSpec& spec, Exemptions exemptions);
// Whether it could ever have this much.
Status CheckQuotas(const Rules& rules, const std::string& user, const pb::JobSpec& spec,
                   const Amount& amount);

}  // namespace muster::policy

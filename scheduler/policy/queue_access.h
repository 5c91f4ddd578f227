// Checks a job against the rules of its queue and project: access, priority, time limit and quotas.
#pragma once

#include <algorithm>

#include "common/base/result.h"
#include "proto/job.pb.h"
#include "scheduler/policy/rules.h"

namespace muster::policy {

// A user, with the groups that rules can name, each as "@NAME".
struct Person {
  [[nodiscard]] bool IsAmong(const auto& names) const {
    return std::ranges::count(names, name) != 0 || std::ranges::find_first_of(names, groups) != names.end();
  }

  std::string name;
  std::vector<std::string> groups = {};
};

// Gives a job in the project "default" its user's default project, if there is one.
void ChooseProject(const Rules& rules, const std::string& user, pb::JobSpec& spec);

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
Status Permit(const Rules& rules, const Person& user, const pb::JobSpec& spec, Exemptions exemptions);
// Fails if `amount` alone exceeds the quota of the project or the user. A preemptible job passes,
// unless they may run no jobs at all.
Status CheckQuotas(const Rules& rules, const std::string& user, const pb::JobSpec& spec,
                   const Amount& amount);

}  // namespace muster::policy

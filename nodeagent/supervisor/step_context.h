// What all of a replica's steps share.
#pragma once

#include "nodeagent/cgroups/cgroup.h"
#include "nodeagent/supervisor/job_user.h"
#include "nodeagent/supervisor/job_view.h"

namespace muster::supervisor {

class Waiters;

struct StepContext {
  const ReplicaDir& dir;
  const pb::SupervisorPlan& plan;
  const JobUser& job_user;
  cgroups::ReplicaCgroups& cgroups;
  const pb::ExecEnvironment& exec_env;
  const JobView& view;
  Waiters& waiters;
};

}  // namespace muster::supervisor

// What a supervisor keeps from one attempt's replica to the next, for a restart in place.
#pragma once

#include <optional>

#include "nodeagent/supervisor/container_layer.h"
#include "nodeagent/supervisor/control_socket.h"
#include "nodeagent/supervisor/stage_link.h"
#include "nodeagent/supervisor/waiters.h"

namespace muster::supervisor {

struct Surroundings {
  ReplicaDir dir;
  ControlSocket control;
  // A signalfd for SIGCHLD and for the signals that ask the supervisor to stop.
  Fd signals;
  // Set once the user's directories have been made.
  bool has_user = false;
  JobUser job_user = {};

  // The plan for which the rest has been made. Absent if there is nothing to keep.
  std::optional<pb::SupervisorPlan> plan = {};
  JobView view = {};
  StageLink stager = {};
  pb::ExecEnvironment exec_env = {};
  // Set once a command has run in the container.
  std::optional<ContainerLayer> container_layer = {};
  Waiters waiters = {};
};

}  // namespace muster::supervisor

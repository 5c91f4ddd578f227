// The method by which the web console opens a job's port. scheduler/gateway serves such ports.
#pragma once

#include "proto/console_api.pb.h"
#include "scheduler/api/call.h"

namespace muster::scheduler {

struct JobPort {
  uint64_t job;
  uint32_t position;
  std::string name;

  bool operator==(const JobPort&) const = default;
};

struct PortServices {
  Engine& engine;
  // The daemon sets it once it listens.
  std::function<Result<pb::OpenedPort>(const Caller&, const JobPort&)> open = {};
};
using PortCall = Call<PortServices>;

// The port's number on the replica's node, which changes with each attempt. Fails unless the job runs.
Result<uint32_t> CurrentNumberOf(const core::State& state, const JobPort& port);

Method<PortServices, pb::OpenPortRequest, pb::OpenedPort> OpenPort;

}  // namespace muster::scheduler

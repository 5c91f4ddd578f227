// Makes this host a scheduler or a node, as root. Each step can be repeated, and then changes nothing.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/net/address.h"
#include "proto/admin_output.pb.h"

namespace muster::host {

// What is empty stays as it is configured.
struct SchedulerSetup {
  std::string listen;
  std::vector<std::string> admins;
  std::vector<std::string> shared_paths;
  std::vector<std::string> submit_hosts;
  // It runs jobs too.
  bool node = false;
};

struct NodeSetup {
  std::string scheduler;
  std::string token;
  std::string name;
  std::string address;
  bool submit_only = false;
};

Result<pb::HostSetup> InitScheduler(const SchedulerSetup& setup);
// Returns when the scheduler has accepted the agent.
Result<pb::HostSetup> JoinCluster(const NodeSetup& setup);
Result<pb::HostSetup> LeaveCluster(bool only_tell);

// From a URL on which a scheduler on this host listens: where other hosts reach it.
Result<net::HostPort> PublicAddress(const std::string& url);

}  // namespace muster::host

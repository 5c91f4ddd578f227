// Sets up this host as a scheduler or a node, or removes it from a cluster. Needs root. Repeating a call
// changes nothing.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/net/address.h"
#include "proto/admin_output.pb.h"

namespace muster::host {

// In SchedulerSetup and NodeSetup, an empty field leaves the configured value as it is.
struct SchedulerSetup {
  std::string listen;
  std::vector<std::string> admins;
  std::vector<std::string> shared_paths;
  std::vector<std::string> submit_hosts;
  // Also make this host a node, so that it runs jobs.
  bool node = false;
};

struct NodeSetup {
  std::string scheduler;
  std::string token;
  std::string name;
  std::string address;
  // The node offers no CPUs, and so runs no jobs.
  bool submit_only = false;
};

Result<pb::HostSetup> InitScheduler(const SchedulerSetup& setup);
// Sets the scheduler up if need be, has its program restore a backup with `options`, and starts it. A host
// without a configuration gets the one at `saved_config`, unless that is empty. `outcome` gets what the
// program prints.
Result<pb::HostSetup> RestoreScheduler(const std::vector<std::string>& options, const std::string& input,
                                       const std::string& saved_config, std::string& outcome);
// Runs the scheduler's program with `options` that make it do one thing and exit, and returns what it prints.
// The scheduler's unit is stopped meanwhile.
Result<std::string> RunInPlaceOfScheduler(const std::vector<std::string>& options,
                                          const std::string& input = "");

// Installs and starts the agent, and returns once it has connected to the scheduler. Without systemd, only
// installs it.
Result<pb::HostSetup> JoinCluster(const NodeSetup& setup);
// Stops and uninstalls the agent. With `dry_run`, only reports which node and cluster this host is in.
Result<pb::HostSetup> LeaveCluster(bool dry_run);

// The address at which other hosts reach a scheduler that listens at `url` on this host. Replaces a wildcard
// address with this host's own.
Result<net::HostPort> PublicAddress(const std::string& url);

}  // namespace muster::host

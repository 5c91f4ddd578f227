#pragma once

#include <string>
#include <vector>

#include "common/base/units.h"
#include "common/net/address.h"
#include "nodeagent/cgroups/root.h"
#include "nodeagent/inventory/inventory.h"
#include "nodeagent/launch/ports.h"

namespace muster::agent {

struct Config {
  std::string name;
  net::HostPort scheduler{"127.0.0.1"};
  std::string state_dir = "/var/lib/muster/agent";
  std::string cache_dir;
  // Read only until the node has joined.
  std::string token_file = "/etc/muster/join-token";
  // Empty: the one from which it reaches the scheduler.
  std::string address;
  PortRange ports;
  uint64_t disk_reserve_mib = 32;
  ResourceOverrides overrides;
  // On a submit host.
  std::string socket = "/run/muster/agent.sock";
  bool allow_root = false;
  cgroups::Version cgroups = cgroups::Version::kAuto;
  // For each user.
  uint64_t cache_limit_mib = uint64_t{100} << 10;
  Millis gpu_interval = std::chrono::seconds(3);
  uint64_t gpu_idle_memory_mib = 1024;
  // For the shell. Empty: none.
  std::string health_check;
  Millis health_interval = std::chrono::minutes(5);
  Millis health_timeout = std::chrono::minutes(1);
  // A path, a name on the agent's PATH, or "off".
  std::string py_spy = "py-spy";
};

Result<Config> ReadConfig(const std::vector<std::string>& paths);

}  // namespace muster::agent

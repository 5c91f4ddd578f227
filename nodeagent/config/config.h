// The agent's configuration, as read from agent.yaml.
#pragma once

#include <string>
#include <vector>

#include "common/base/units.h"
#include "common/net/address.h"
#include "nodeagent/cgroups/root.h"
#include "nodeagent/gpus/settings.h"
#include "nodeagent/inventory/inventory.h"
#include "nodeagent/launch/ports.h"

namespace muster::agent {

struct Config {
  // The node's name. The default is the host name up to its first dot.
  std::string name;
  // One will do, since the agent learns the others.
  std::vector<net::HostPort> schedulers = {{"127.0.0.1"}};
  std::string state_dir = "/var/lib/muster/agent";
  // Holds the users' caches. The default is STATE_DIR/cache.
  std::string cache_dir;
  // Holds the join token. The file is read only to join, and to replace a certificate that has expired.
  std::string token_file = "/etc/muster/join-token";
  // The IP address at which peers reach this node. Empty: the local address of the connection to the
  // scheduler.
  std::string address;
  PortRange ports;
  // With less free space than this in the state directory, the node takes no new replicas.
  uint64_t disk_reserve_mib = 32;
  ResourceOverrides overrides;
  // Where the agent serves the API if this node is a submit host.
  std::string socket = "/run/muster/agent.sock";
  // Whether an agent that runs as root accepts root's own jobs.
  bool allow_root = false;
  cgroups::Version cgroups = cgroups::Version::kAuto;
  // The limit on each user's cache.
  uint64_t cache_limit_mib = uint64_t{100} << 10;
  GpuSettings gpus;
  // A shell command that checks the node. Empty: no check.
  std::string health_check;
  Millis health_interval = std::chrono::minutes(5);
  Millis health_timeout = std::chrono::minutes(1);
  // The py-spy program, for stack dumps: a path, a name on the agent's PATH, or "off".
  std::string py_spy = "py-spy";
  pb::SiteSettings site;
  // The agent runs under Muster's systemd unit.
  bool is_service = false;
  // A shell command, or kNoReboot. Empty: the node refuses to be rebooted.
  std::string reboot_command;
  // Only users with a job here may log in by SSH, beside administrators and those of `ssh_allow`.
  bool limits_ssh = false;
  std::vector<std::string> ssh_allow;
};

// As a reboot_command: the node only runs the command of `muster node reboot`.
inline constexpr std::string_view kNoReboot = "none";

// Files in the state directory: how far the last reboot's command got, the cluster's administrators, and the
// host's GPUs.
inline std::string RebootNote(const Config& config) { return config.state_dir + "/reboot"; }
inline std::string GpusNote(const Config& config) { return config.state_dir + "/gpus"; }
inline std::string AdminsNote(const Config& config) { return config.state_dir + "/admins"; }
// The schedulers that the agent has learned of, as LeaderWatch writes them.
inline std::string SchedulersNote(const Config& config) { return config.state_dir + "/schedulers"; }
// See nodeagent/peers.
inline std::string BlobsDir(const Config& config) { return config.state_dir + "/blobs"; }
inline std::string CopiesDir(const Config& config) { return config.state_dir + "/copies"; }
inline std::string BlobSocket(const Config& config) { return config.state_dir + "/blobs.sock"; }

// `is_service` says whether systemd runs the agent, in which case it may reboot its host by default.
Result<Config> ReadConfig(const std::vector<std::string>& paths, bool is_service = false);

}  // namespace muster::agent

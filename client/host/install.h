// The steps that setting up a scheduler, a standby and a node have in common. Internal to client/host.
#pragma once

#include "client/host/config_edit.h"
#include "proto/admin_output.pb.h"

namespace muster::host {

inline constexpr const char* kSchedulerConfig = "/etc/muster/scheduler.yaml";
inline constexpr const char* kAgentConfig = "/etc/muster/agent.yaml";
inline constexpr const char* kSchedulerUnit = "muster-scheduler";

// The backups' timer is installed, and left for the administrator to enable.
std::vector<std::string> SchedulerUnits();

// Fails unless this process may set up the host's services.
Status BeginSetup();
// Has the daemon `program` judge the new text, with `option`, before it replaces the old. Returns what it
// prints.
Result<std::string> TryOut(const ConfigText& config, const std::string& program, const std::string& option,
                           const std::string& input = "");
// Installs the programs, the configuration and the units. Returns the programs' directory.
Result<std::string> Install(const ConfigText& config, const std::vector<std::string>& units,
                            pb::HostSetup& done);
// Returns whether anything was missing.
Result<bool> MakeSchedulerUser();
// For a configuration that came from another host: changes `listen` if this host lacks that address. Returns
// the address that it had, or else nothing.
Result<std::string> AdaptListen(ConfigText& config, const std::string& own_address);

}  // namespace muster::host

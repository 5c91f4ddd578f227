#include "nodeagent/config/config.h"

#include "common/base/text.h"
#include "common/config/config_file.h"
#include "common/os/process.h"

namespace muster::agent {
namespace {

Result<std::string> ParseAddress(const std::string& text) {
  if (!net::IsIpAddress(text)) {
    return Invalid(Quoted(text) + " is not an IP address", "peers do not go by host names");
  }
  MUSTER_TRY(net::InterfaceOf(text));
  return text;
}

}  // namespace

Result<Config> ReadConfig(const std::vector<std::string>& paths) {
  Config config{.name = std::string(Split(HostName(), '.').at(0))};
  ResourceOverrides& overrides = config.overrides;
  const std::vector<ConfigKey> keys = {
      TextKey("name", config.name),
      ParsedKey("scheduler", config.scheduler, net::ParseHostPort),
      PathKey("state_dir", config.state_dir),
      PathKey("cache_dir", config.cache_dir),
      PathKey("token_file", config.token_file),
      ParsedKey("address", config.address, ParseAddress),
      ParsedKey("ports", config.ports, ParsePortRange),
      ParsedKey("disk_reserve", config.disk_reserve_mib, SizeFrom(1)),
      ParsedKey("cpus", overrides.cpus, Between(0, 65536)),
      ParsedKey("mem", overrides.memory_mib, ParseMebibytes),
      ParsedKey("gpus", overrides.gpus, Between(0, 1024)),
      ParsedKey("slot", overrides.slot, Between(0, 1023)),
      ParsedKey("slots", overrides.slots, Between(1, 1024)),
      ParsedKey("simulate_gpus", overrides.simulate_gpus, ParseBool),
      PathKey("socket", config.socket),
      ParsedKey("allow_root", config.allow_root, ParseBool),
      ParsedKey("cgroups", config.cgroups, cgroups::ParseVersion),
      ParsedKey("cache_limit", config.cache_limit_mib, SizeFrom(1)),
      TextKey("health_check", config.health_check),
      DurationKey("health_interval", config.health_interval, Millis(100)),
      DurationKey("health_timeout", config.health_timeout, Millis(100)),
      TextKey("py_spy", config.py_spy),
      DurationKey("gpu_interval", config.gpu_interval, Millis(50)),
      ParsedKey("gpu_idle_memory", config.gpu_idle_memory_mib, SizeFrom(1)),
  };
  for (const std::string& path : paths) MUSTER_TRY(ReadConfigFile(path, keys));
  if (overrides.slot >= overrides.slots)
    return Invalid("slot must be less than slots", "slots are counted from 0");
  if (config.cache_dir.empty()) config.cache_dir = config.state_dir + "/cache";
  return config;
}

}  // namespace muster::agent

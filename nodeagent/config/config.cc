#include "nodeagent/config/config.h"

#include <unistd.h>

#include "common/base/text.h"
#include "common/config/config_file.h"
#include "common/os/process.h"
#include "nodeagent/gpus/accelerator.h"

namespace muster::agent {
namespace {

Result<std::string> ParseAddress(const std::string& text) {
  if (!net::IsIpAddress(text)) {
    return Invalid(Quoted(text) + " is not an IP address", "peers do not go by host names");
  }
  MUSTER_TRY(net::InterfaceOf(text));
  return text;
}

Status ReadEnv(const YamlNode& node, pb::SiteSettings& site) {
  constexpr size_t kMaxVariables = 256;
  if (node.kind == YamlNode::Kind::kScalar || node.kind == YamlNode::Kind::kList ||
      node.children.size() > kMaxVariables)
    return Invalid("expected up to 256 names with their values", "write, for example: {HF_HOME: /data/hf}");
  site.clear_env();
  for (const YamlNode& entry : node.children) {
    const auto value = entry.kind == YamlNode::Kind::kNull ? std::string() : entry.Text();
    if (!value.ok()) return value.error().At(entry.place);
    if (entry.key.empty() || Printable(entry.key) != entry.key ||
        entry.key.find_first_of("= ") != std::string::npos || value->find('\0') != std::string::npos ||
        !IsUtf8(*value))
      return Invalid(Quoted(entry.key) + " is no variable's name, or its value is no text").At(entry.place);
    (*site.mutable_env())[entry.key] = *value;
  }
  return {};
}

// PATH, or SOURCE:TARGET; either with ":ro" or ":rw" after it.
Result<pb::Mount> ParseSiteMount(const std::string& text) {
  std::vector<std::string_view> parts = Split(text, ':');
  pb::Mount mount;
  mount.set_read_only(parts.size() > 1 && Lower(parts.back()) == "ro");
  if (mount.read_only() || (parts.size() > 1 && Lower(parts.back()) == "rw")) parts.pop_back();
  if (parts.size() > 2)
    return Invalid(Quoted(text) + " is no mount", "write PATH or SOURCE:TARGET, and :ro for read-only");
  MUSTER_ASSIGN(const std::string source, ParsePath(std::string(Trim(parts.front()))));
  MUSTER_ASSIGN(const std::string target, ParsePath(std::string(Trim(parts.back()))));
  mount.set_source(Normalize(source));
  mount.set_target(Normalize(target));
  if (mount.target() == "/") return Invalid("nothing can be mounted at /");
  return mount;
}

Status ReadMounts(const YamlNode& node, pb::SiteSettings& site) {
  constexpr int kMaxMounts = 64;
  site.clear_mounts();
  std::vector<std::string> none;
  MUSTER_TRY(ListKey("", none, [&](const std::string& text) -> Result<std::vector<std::string>> {
               MUSTER_ASSIGN(*site.add_mounts(), ParseSiteMount(text));
               return std::vector<std::string>();
             }).read(node));
  return site.mounts_size() <= kMaxMounts ? Status() : Invalid("there are more than 64");
}

Result<bool> ParseSshAccess(const std::string& text) {
  if (Lower(text) == "jobs" || Lower(text) == "all") return Lower(text) == "jobs";
  return Invalid(Quoted(text) + " is neither all nor jobs",
                 "with `jobs`, users may log in only where they have one");
}

Result<std::vector<std::string>> ParseNames(const std::string& text) {
  std::vector<std::string> names;
  for (const std::string_view name : Split(text, ',')) names.emplace_back(Trim(name));
  return names;
}

Result<std::string> ParseVendor(const std::string& text) {
  const std::string word = Lower(Trim(text));
  if (word == kNvidia || word == kAmd || word == "auto") return word == "auto" ? "" : word;
  return Invalid(Quoted(text) + " is none of auto, nvidia and amd");
}

Result<std::vector<std::string>> ParseInterfaces(const std::string& text) {
  constexpr size_t kMaxNameBytes = 15;
  MUSTER_ASSIGN(std::vector<std::string> names, ParseNames(text));
  for (const std::string& name : names) {
    if (name.empty() || name.size() > kMaxNameBytes || Printable(name) != name || net::IsIpAddress(name) ||
        name.find_first_of("/ =^*") != std::string::npos)
      return Invalid(Quoted(name) + " is not the name of a network interface", "`ip link` lists them");
  }
  return names;
}

Result<std::vector<std::string>> ParseDevices(const std::string& text) {
  MUSTER_ASSIGN(std::vector<std::string> paths, ParseNames(text));
  for (std::string& path : paths) {
    MUSTER_ASSIGN(path, ParsePath(path));
    if (!Normalize(path).starts_with("/dev/") || path.find_first_of(":*") != std::string::npos ||
        Printable(path) != path)
      return Invalid(Quoted(path) + " is no file or directory below /dev", "write, for example, /dev/fuse");
  }
  return paths;
}

ConfigKey XidsKey(std::string name, std::set<uint32_t>& xids) {
  return {std::move(name), [&xids](const YamlNode& node) {
            xids.clear();
            std::vector<std::string> none;
            return ListKey("", none,
                           [&](const std::string& text) -> Result<std::vector<std::string>> {
                             for (const std::string_view word : Split(text, ',')) {
                               MUSTER_ASSIGN(const int64_t xid, ParseInteger(word, 1, 999));
                               xids.insert(static_cast<uint32_t>(xid));
                             }
                             return std::vector<std::string>();
                           })
                .read(node);
          }};
}

}  // namespace

Result<Config> ReadConfig(const std::vector<std::string>& paths, bool is_service) {
  Config config{.name = std::string(Split(HostName(), '.').at(0))};
  ResourceOverrides& overrides = config.overrides;
  config.is_service = is_service;
  if (is_service) config.reboot_command = "systemctl reboot";
  pb::SiteSettings& site = config.site;
  Millis script_timeout = std::chrono::minutes(2);
  bool private_shm = true;
  std::optional<bool> private_tmp;
  std::vector<std::string> data_interfaces;
  std::vector<std::string> devices;
  const std::vector<ConfigKey> keys = {
      TextKey("name", config.name),
      ParsedKey("scheduler", config.schedulers, net::ParseAddresses),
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
      TextKey("prolog", *site.mutable_prolog()),
      TextKey("epilog", *site.mutable_epilog()),
      DurationKey("prolog_timeout", script_timeout, Millis(100)),
      {"env", [&](const YamlNode& node) { return ReadEnv(node, site); }},
      {"mounts", [&](const YamlNode& node) { return ReadMounts(node, site); }},
      ParsedKey("private_shm", private_shm, ParseBool),
      ParsedKey("private_tmp", private_tmp, ParseBool),
      TextKey("reboot_command", config.reboot_command),
      ParsedKey("ssh_access", config.limits_ssh, ParseSshAccess),
      ListKey("ssh_allow", config.ssh_allow, ParseNames),
      DurationKey("gpu_interval", config.gpus.interval, Millis(50)),
      ParsedKey("gpu_idle_memory", config.gpus.idle_memory_mib, SizeFrom(1)),
      ParsedKey("gpu_vendor", config.gpus.vendor, ParseVendor),
      ParsedKey("gpu_sharing", overrides.gpu_sharing, ParseBool),
      ParsedKey("cuda_check", config.gpus.checks_cuda, ParseBool),
      ListKey("gpu_ignore", config.gpus.ignored, ParseNames),
      XidsKey("fatal_xids", config.gpus.fatal_xids),
      XidsKey("ignored_xids", config.gpus.ignored_xids),
      ListKey("data_interface", data_interfaces, ParseInterfaces),
      ListKey("devices", devices, ParseDevices),
  };
  for (const std::string& path : paths) MUSTER_TRY(ReadConfigFile(path, keys));
  if (overrides.slot >= overrides.slots)
    return Invalid("slot must be less than slots", "slots are counted from 0");
  if (script_timeout > std::chrono::hours(1)) return Invalid("prolog_timeout is over the limit of 1h");
  if (Lower(config.reboot_command) == "off") config.reboot_command.clear();
  site.set_script_timeout_ms(static_cast<uint32_t>(script_timeout.count()));
  site.set_private_shm(private_shm);
  constexpr size_t kMaxListed = 256;
  if (std::max({config.gpus.ignored.size(), data_interfaces.size(), devices.size()}) > kMaxListed)
    return Invalid("gpu_ignore, data_interface and devices have at most 256 entries each");
  std::erase(config.gpus.ignored, "");
  site.set_data_interface(Join(data_interfaces, ","));
  site.mutable_devices()->Assign(devices.begin(), devices.end());
  // An agent without root has one user, and one that lives in /tmp is no site's.
  site.set_private_tmp(private_tmp.value_or(geteuid() == 0 && !IsWithin(config.state_dir, "/tmp")));
  if (config.cache_dir.empty()) config.cache_dir = config.state_dir + "/cache";
  return config;
}

}  // namespace muster::agent

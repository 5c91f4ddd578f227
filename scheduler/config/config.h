// The scheduler's configuration: its defaults, reading it from files, and reloading it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/net/address.h"
#include "proto/storage.pb.h"
#include "scheduler/config/hooks.h"
#include "scheduler/config/notify_settings.h"
#include "scheduler/core/input.h"

namespace muster::scheduler {

// How much is kept of finished jobs. The oldest jobs are removed once any limit is exceeded.
struct RetentionLimits {
  Millis age = std::chrono::days(90);
  uint64_t jobs = 100'000;
  uint64_t logs_mib = uint64_t{50} << 10;
  // How often the limits are checked, and unused blobs are collected.
  Millis interval = std::chrono::minutes(5);
};

struct AccessRules {
  // User names, and groups as "@NAME".
  std::vector<std::string> admins;
  // The nodes whose agents may vouch for their local users, or "*" for all nodes.
  std::vector<std::string> submit_hosts;
  // The socket serves only the user who runs the scheduler.
  bool single_user = false;
  Millis max_token_ttl = std::chrono::days(365);
  // Whether users see the arguments, setups and failures of others' jobs.
  bool show_commands = false;
};

struct TlsSettings {
  // The paths of the site's own certificate chain and its key. Both are empty, or neither is.
  std::string certificate;
  std::string key;
  // Further names and addresses for the certificate that Muster issues itself.
  std::vector<std::string> names;
};

struct Config {
  std::string state_dir = "/var/lib/muster/scheduler";
  std::string socket = "/run/muster/scheduler.sock";
  net::HostPort listen{"0.0.0.0"};
  // Holds the key that encrypts the store. The default is STATE_DIR/keys.
  std::string key_dir;
  TlsSettings tls;
  // The address by which people reach the web console, if that is not the scheduler's own.
  std::string console_url;
  uint64_t disk_reserve_mib = 128;
  RetentionLimits retention;
  core::Settings core;
  AccessRules access;
  Millis certificate_lifetime = std::chrono::days(365);
  // How long an interactive step outlives its client.
  Millis attend_timeout = std::chrono::minutes(2);
  uint64_t snapshot_limit_mib = 512;
  uint64_t blob_quota_mib = uint64_t{100} << 10;
  pb::FileStoreLocation file_store;
  Millis history_interval = std::chrono::seconds(5);
  Millis idle_gpu_after = std::chrono::minutes(5);
  Millis stall_after = std::chrono::minutes(5);
  Millis straggler_after = std::chrono::minutes(10);
  std::vector<Hook> hooks;
  NotifyConfig notify;
  // The site's presets and buckets directory. `accelerators` is left empty, since it depends on the nodes.
  pb::Site site;
  // The files that this configuration was read from.
  std::vector<std::string> paths;
  // By key, a canonical form of the value in those files. ApplyReloadedConfig compares these to find what
  // changed.
  std::map<std::string, std::string> written;

  [[nodiscard]] std::string StoreDir() const { return state_dir + "/store"; }
  [[nodiscard]] std::string LogsDir() const { return state_dir + "/logs"; }
  [[nodiscard]] std::string BlobsDir() const { return state_dir + "/blobs"; }
};

Result<Config> ReadConfig(const std::vector<std::string>& paths);
// The same from the files' bytes. Errors name a source's `place`.
struct ConfigSource {
  std::string place;
  std::string bytes;
};
Result<Config> ParseConfig(const std::vector<ConfigSource>& sources);

// The keys that differ after a reload: those that took effect, and those that need a restart.
struct Reloaded {
  std::vector<std::string> changed;
  std::vector<std::string> need_restart;
};
// Copies the settings that can change while the scheduler runs from `fresh` into `config`.
Reloaded ApplyReloadedConfig(const Config& fresh, Config& config);

}  // namespace muster::scheduler

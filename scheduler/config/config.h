#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/net/address.h"
#include "scheduler/config/hooks.h"
#include "scheduler/core/input.h"

namespace muster::server {

// Of finished jobs.
struct RetentionLimits {
  Millis age = std::chrono::days(90);
  uint64_t jobs = 100'000;
  uint64_t logs_mib = uint64_t{50} << 10;
  Millis interval = std::chrono::minutes(5);
};

struct AccessRules {
  // Users, and groups as "@NAME".
  std::vector<std::string> admins;
  // Nodes, or "*".
  std::vector<std::string> submit_hosts;
  // The socket serves only the user who runs the scheduler.
  bool single_user = false;
};

struct Config {
  std::string state_dir = "/var/lib/muster/scheduler";
  std::string socket = "/run/muster/scheduler.sock";
  net::HostPort listen{"0.0.0.0"};
  uint64_t disk_reserve_mib = 128;
  RetentionLimits retention;
  core::Settings core;
  AccessRules access;
  Millis certificate_lifetime = std::chrono::days(365);
  // How long an interactive step outlives its client.
  Millis attend_timeout = std::chrono::minutes(2);
  uint64_t snapshot_limit_mib = 512;
  uint64_t blob_quota_mib = uint64_t{100} << 10;
  Millis history_interval = std::chrono::seconds(5);
  Millis idle_gpu_after = std::chrono::minutes(5);
  Millis stall_after = std::chrono::minutes(5);
  Millis straggler_after = std::chrono::minutes(10);
  std::vector<Hook> hooks;
  // Without its accelerators.
  pb::Site site;
  // The files that it is from, and by key what they say.
  std::vector<std::string> paths;
  std::map<std::string, std::string> written;

  [[nodiscard]] std::string LogsDir() const { return state_dir + "/logs"; }
  [[nodiscard]] std::string BlobsDir() const { return state_dir + "/blobs"; }
};

Result<Config> ReadConfig(const std::vector<std::string>& paths);

// Keys that differ.
struct Reloaded {
  std::vector<std::string> changed;
  std::vector<std::string> need_restart;
};
// Copies what can change while the scheduler runs.
Reloaded TakeOver(const Config& fresh, Config& config);

}  // namespace muster::server

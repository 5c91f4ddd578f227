#pragma once

#include <string>
#include <vector>

#include "common/net/address.h"
#include "scheduler/core/input.h"

namespace muster::server {

// Of finished jobs.
struct RetentionLimits {
  Millis age = std::chrono::days(90);
  uint64_t jobs = 100'000;
  uint64_t logs_mib = uint64_t{50} << 10;
  Millis interval = std::chrono::minutes(5);
};

struct Config {
  std::string state_dir = "/var/lib/muster/scheduler";
  std::string socket = "/run/muster/scheduler.sock";
  net::HostPort listen{"0.0.0.0"};
  uint64_t disk_reserve_mib = 128;
  RetentionLimits retention;
  core::Settings core;
};

Result<Config> ReadConfig(const std::vector<std::string>& paths);

}  // namespace muster::server

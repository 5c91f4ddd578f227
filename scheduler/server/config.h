#pragma once

#include <string>
#include <vector>

#include "common/net/address.h"
#include "scheduler/core/input.h"

namespace muster::server {

struct Config {
  std::string state_dir = "/var/lib/muster/scheduler";
  std::string socket = "/run/muster/scheduler.sock";
  net::HostPort listen{"0.0.0.0"};
  core::Settings core;
};

Result<Config> ReadConfig(const std::vector<std::string>& paths);

}  // namespace muster::server

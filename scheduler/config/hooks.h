// What the scheduler does to tell others of events.
#pragma once

#include <string>
#include <vector>

#include "common/base/result.h"

namespace muster {
struct YamlNode;
}

namespace muster::server {

struct Hook {
  // Where it is written.
  std::string place;
  std::vector<std::string> events;
  // One of the two.
  std::string command;
  std::string url;
};

Result<std::vector<Hook>> ReadHooks(const YamlNode& node);

}  // namespace muster::server

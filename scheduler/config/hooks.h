// The configuration of hooks: commands to run, or URLs to post to, when certain events happen.
#pragma once

#include <string>
#include <vector>

#include "common/base/result.h"

namespace muster {
struct YamlNode;
}

namespace muster::scheduler {

struct Hook {
  // Where the hook is in the configuration, for messages.
  std::string place;
  std::vector<std::string> events;
  // Exactly one of `command` and `url` is set.
  std::string command;
  std::string url;
};

Result<std::vector<Hook>> ReadHooks(const YamlNode& node);

}  // namespace muster::scheduler

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/result.h"

namespace muster::supervisor {

// The process of a step that `muster forward` starts: it joins its input and output to a port of this node.

inline constexpr std::string_view kRelayFlag = "--relay";

std::vector<std::string> RelayCommand(uint32_t port);
// Until the port's side closes.
Status Relay(const std::string& port);

}  // namespace muster::supervisor

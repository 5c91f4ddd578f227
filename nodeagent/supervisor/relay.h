// The process of a step that `muster forward` starts: connects its stdin and stdout to a TCP port of this
// node.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/result.h"

namespace muster::supervisor {

// The process of a step that `muster forward` starts: it joins its input and output to a port of this node.

// Makes muster-supervisor run Relay.
inline constexpr std::string_view kRelayFlag = "--relay";

std::vector<std::string> RelayCommand(uint32_t port);
// Copies in both directions until the port's side closes. Fails with kUnavailable if nothing listens there.
Status Relay(const std::string& port);

}  // namespace muster::supervisor

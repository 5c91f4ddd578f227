// The process of a step that forwards a port: connects its stdin and stdout to a TCP port.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "proto/launch.pb.h"

namespace muster::supervisor {

// Makes muster-supervisor run Relay.
inline constexpr std::string_view kRelayFlag = "--relay";

std::vector<std::string> RelayCommand(const pb::StepCommand& command);
// Copies in both directions until the port's side closes. Fails with kUnavailable if nothing listens there.
Status Relay(const std::string& host, const std::string& port);

}  // namespace muster::supervisor

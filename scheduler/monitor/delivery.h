#pragma once

#include "common/os/process.h"
#include "scheduler/config/hooks.h"

namespace muster::monitor {

inline constexpr Millis kHookTimeout = std::chrono::seconds(30);

// Runs the hook's command with `json` on stdin and these further variables, or posts `json` to its address.
// It blocks.
Status Deliver(const server::Hook& hook, const std::string& json, const Environment& variables);

}  // namespace muster::monitor

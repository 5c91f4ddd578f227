// Delivers one event to one hook.
#pragma once

#include "common/os/process.h"
#include "scheduler/config/hooks.h"

namespace muster::monitor {

inline constexpr Millis kHookTimeout = std::chrono::seconds(30);

// Runs the hook's command with `json` on stdin and `variables` added to its environment, or posts `json` to
// the hook's URL. Blocks for up to kHookTimeout.
Status Deliver(const scheduler::Hook& hook, const std::string& json, const Environment& variables);

}  // namespace muster::monitor

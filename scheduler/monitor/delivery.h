// Delivers one event: to a hook, a web address or a mailbox. Each call blocks for up to kHookTimeout.
#pragma once

#include "common/os/process.h"
#include "scheduler/config/hooks.h"
#include "scheduler/config/notify_settings.h"

namespace muster::monitor {

inline constexpr Millis kHookTimeout = std::chrono::seconds(30);

// Runs the hook's command with `json` on stdin and `variables` added to its environment, or posts `json` to
// the hook's URL.
Status Deliver(const scheduler::Hook& hook, const std::string& json, const Environment& variables);
// `url` has no quote or backslash.
Status PostJson(const std::string& url, const std::string& json);

struct Mail {
  // It has passed CheckMailAddress.
  std::string to;
  std::string subject;
  std::string body;
};

Status SendMail(const scheduler::NotifyConfig& config, const Mail& mail);

}  // namespace muster::monitor

// Puts an event into words, for hooks and for users.
#pragma once

#include "common/base/result.h"
#include "proto/console_api.pb.h"
#include "proto/store.pb.h"

namespace muster::scheduler {

// `name` is that of the event, such as "job_failed". `job` is an error for a node's event.
pb::Notification NotificationOf(const std::string& name, const pb::Event& event,
                                const Result<pb::JobRecord>& job, const std::string& console_url);
// Escapes &, < and >, as chat services want them.
std::string ForChat(std::string text);

}  // namespace muster::scheduler

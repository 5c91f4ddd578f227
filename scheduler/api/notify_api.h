// The methods for users' notifications.
#pragma once

#include "scheduler/api/call.h"
#include "scheduler/controllers/notifier.h"

namespace muster::scheduler {

struct NotifyServices {
  const Config& config;
  Engine& engine;
  Notifier& notifier;
};
using NotifyCall = Call<NotifyServices>;

Method<NotifyServices, pb::GetNotifyRequest, pb::NotifySettings> GetNotify;
Method<NotifyServices, pb::SetNotifyRequest, pb::NotifySettings> SetNotify;
Method<NotifyServices, pb::TestNotifyRequest, pb::NotifySettings> TestNotify;

}  // namespace muster::scheduler

#include "scheduler/controllers/hook_runner.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/logging/logging.h"
#include "common/proto/json.h"
#include "proto/console_api.pb.h"
#include "scheduler/controllers/notification.h"
#include "scheduler/monitor/delivery.h"

namespace muster::scheduler {
namespace {

constexpr int kMaxWaitingNotifications = 1000;

}  // namespace

HookRunner::HookRunner(net::Executor& loop, Engine& engine, const Config& config,
                       const std::string& console_url)
    : loop_(loop), engine_(engine), config_(config), console_url_(console_url) {
  for (const auto& [name, node] : engine.uncommitted().nodes) {
    if (node.record.down()) down_.insert(name);
  }
  engine.Observe([this](const Committed&, const core::Effects& effects) {
    for (const pb::Record& record : effects.records) {
      if (record.has_event()) OnEvent(record.event());
    }
  });
}

std::string HookRunner::NameOf(const pb::Event& event) {
  switch (event.kind()) {
    case pb::Event::STARTED:
      return "job_started";
    case pb::Event::RESTARTING:
      return "job_restarting";
    case pb::Event::NOTICE:
      return "job_notice";
    case pb::Event::ENDED:
      return "job_" + Lower(pb::JobState::Value_Name(event.state()));
    case pb::Event::NODE_DOWN:
      down_.insert(event.node());
      return "node_down";
    // Every agent connects again when the scheduler restarts.
    case pb::Event::NODE_READY:
      return down_.erase(event.node()) != 0 ? "node_up" : "";
    case pb::Event::NODE_DRAINED:
      return "node_drained";
    case pb::Event::NODE_NOTICE:
      return "node_notice";
    default:
      return "";
  }
}

void HookRunner::OnEvent(const pb::EventRecord& record) {
  const std::string name = NameOf(record.event());
  for (size_t at = 0; at < config_.hooks.size(); ++at) {
    const Hook& hook = config_.hooks[at];
    if (std::ranges::count(hook.events, name) == 0) continue;
    Lane& lane = lanes_.try_emplace(at, loop_).first->second;
    if (lane.waiting == 0) lane.overflows = false;
    if (lane.waiting >= kMaxWaitingNotifications) {
      if (!std::exchange(lane.overflows, true))
        log::Warn("the hook at {} is {} events behind, and misses new ones", hook.place,
                  kMaxWaitingNotifications);
      continue;
    }
    ++lane.waiting;
    lane.worker.Post(
        [&lane, hook,
         news = NotificationOf(name, record.event(), engine_.store().Job(record.job()), console_url_)] {
          const Status delivered = monitor::Deliver(hook, ToJson(news, JsonStyle::kOneLine) + "\n",
                                                    {{"MUSTER_EVENT", news.event()},
                                                     {"MUSTER_EVENT_JOB", news.job()},
                                                     {"MUSTER_EVENT_USER", news.user()},
                                                     {"MUSTER_EVENT_NODE", news.node()},
                                                     {"MUSTER_EVENT_MESSAGE", news.message()}});
          if (!delivered.ok())
            log::Warn("the hook at {} failed on {}: {}", hook.place, news.event(), delivered.error().Line());
          --lane.waiting;
        });
  }
}

}  // namespace muster::scheduler

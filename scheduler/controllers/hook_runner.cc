#include "scheduler/controllers/hook_runner.h"

#include <google/protobuf/util/message_differencer.h>

#include <algorithm>

#include "common/base/text.h"
#include "common/logging/logging.h"
#include "common/net/pki.h"
#include "common/proto/json.h"
#include "proto/console_api.pb.h"
#include "scheduler/controllers/notification.h"
#include "scheduler/data/lookups.h"
#include "scheduler/monitor/delivery.h"

namespace muster::scheduler {
namespace {

constexpr size_t kMaxWaitingNotifications = 1000;
// Progress is also saved after this many events that no hook wants, so that the next start has few to read.
constexpr uint64_t kEventsPerSave = 1000;

std::string DigestOf(const Hook& hook) {
  return net::Sha256(Format("{}\n{}\n{}", Join(hook.events, ","), hook.url, hook.command)).substr(0, 16);
}

bool Selects(const Hook& hook, const std::string& name) { return std::ranges::count(hook.events, name) != 0; }

}  // namespace

HookRunner::HookRunner(net::Executor& loop, Engine& engine, const Config& config,
                       const std::string& console_url)
    : loop_(loop),
      engine_(engine),
      config_(config),
      console_url_(console_url),
      last_event_(engine.uncommitted().cluster.last_event()) {
  for (const auto& [name, node] : engine.uncommitted().nodes) {
    if (node.record.down()) down_.insert(name);
  }
  engine.Observe([this](const Committed&, const core::Effects& effects) {
    for (const pb::Record& record : effects.records) {
      if (!record.has_event()) continue;
      const pb::Event& event = record.event().event();
      const std::string name = NameOf(event);
      for (const Hook& hook : config_.hooks) {
        if (Selects(hook, name)) Deliver(hook, name, event);
      }
      last_event_ = event.sequence();
    }
    const auto is_new = [this](const Hook& hook) { return !saved_.delivered().contains(DigestOf(hook)); };
    if (!effects.records.empty() && !config_.hooks.empty() &&
        (last_event_ >= saved_at_event_ + kEventsPerSave || std::ranges::any_of(config_.hooks, is_new)))
      loop_.Post([this] { SaveProgress(); });
  });
}

Status HookRunner::Resume() {
  const auto stored = engine_.store().HookProgress();
  if (!IsMissing(stored)) {
    MUSTER_ASSIGN(saved_, Result<pb::HookProgress>(stored));
  }
  const std::set<std::string> down_now = down_;
  for (const Hook& hook : config_.hooks) {
    const auto delivered = saved_.delivered().find(DigestOf(hook));
    if (delivered == saved_.delivered().end()) continue;
    MUSTER_ASSIGN(const std::vector<pb::Event> events,
                  engine_.store().Events(delivered->second, store::kKeptEvents));
    down_.clear();
    for (const pb::Event& event : events) {
      if (const std::string name = NameOf(event); Selects(hook, name)) Deliver(hook, name, event);
    }
  }
  down_ = down_now;
  SaveProgress();
  return {};
}

void HookRunner::SaveProgress() {
  pb::Record record;
  auto& delivered = *record.mutable_hook_progress()->mutable_delivered();
  for (const Hook& hook : config_.hooks) {
    const auto lane = lanes_.find(DigestOf(hook));
    const bool is_idle = lane == lanes_.end() || lane->second.waiting.empty();
    delivered[DigestOf(hook)] = is_idle ? last_event_ : lane->second.waiting.front() - 1;
  }
  saved_at_event_ = last_event_;
  if (google::protobuf::util::MessageDifferencer::Equals(saved_, record.hook_progress())) return;
  saved_ = record.hook_progress();
  engine_.Stage(std::move(record));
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

void HookRunner::Deliver(const Hook& hook, const std::string& name, const pb::Event& event) {
  Lane& lane = lanes_.try_emplace(DigestOf(hook), loop_).first->second;
  if (lane.waiting.empty()) lane.overflows = false;
  if (lane.waiting.size() >= kMaxWaitingNotifications) {
    if (!std::exchange(lane.overflows, true))
      log::Warn("the hook at {} is {} events behind, and misses new ones", hook.place,
                kMaxWaitingNotifications);
    return;
  }
  lane.waiting.push_back(event.sequence());
  const auto job = event.job().empty() ? store::NoSuchKey() : FindJob(engine_.store(), "", event.job());
  const auto deliver = [hook, news = NotificationOf(name, event, job, console_url_)] {
    const Status delivered = monitor::Deliver(hook, ToJson(news, JsonStyle::kOneLine) + "\n",
                                              {{"MUSTER_EVENT", news.event()},
                                               {"MUSTER_EVENT_JOB", news.job()},
                                               {"MUSTER_EVENT_USER", news.user()},
                                               {"MUSTER_EVENT_NODE", news.node()},
                                               {"MUSTER_EVENT_MESSAGE", news.message()}});
    if (!delivered.ok())
      log::Warn("the hook at {} failed on {}: {}", hook.place, news.event(), delivered.error().Line());
    return true;
  };
  net::RunOn(lane.worker, loop_, deliver, [this, &lane](bool /*has_run*/) {
    lane.waiting.pop_front();
    SaveProgress();
  });
}

}  // namespace muster::scheduler

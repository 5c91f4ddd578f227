#include "nodeagent/gpus/monitor.h"

#include <algorithm>

#include "common/base/timestamps.h"
#include "common/logging/logging.h"
#include "nodeagent/gpus/accelerator.h"
#include "nodeagent/gpus/xids.h"

namespace muster::agent {
namespace {

constexpr Millis kLongestPoll = std::chrono::seconds(30);
constexpr Millis kLongestProbe = std::chrono::minutes(1);
constexpr ptrdiff_t kProbesAtOnce = 8;

void Report(pb::GpuReading::Fault& fault, const std::string& uuid, const std::string& message) {
  log::Warn("{}: {}", uuid, message);
  fault.set_id(std::to_string(WallMicros()));
  fault.set_message(message);
}

}  // namespace

GpuMonitor::GpuMonitor(net::EventLoop& loop, const GpuSettings& settings, std::string boot_id, bool confines,
                       Listener listener)
    : loop_(loop),
      settings_(settings),
      boot_id_(std::move(boot_id)),
      confines_(confines),
      listener_(std::move(listener)),
      timer_(loop),
      relisting_(loop) {}

void GpuMonitor::Watch(const pb::GpuListing& host, const std::vector<pb::HostGpu>& gpus) {
  vendor_ = host.vendor();
  has_driver_ = !host.driver().empty();
  breakdown_.clear();
  order_.clear();
  auto before = std::exchange(gpus_, {});
  for (const pb::HostGpu& gpu : gpus) {
    const std::string& uuid = order_.emplace_back(gpu.about().uuid());
    gpus_.insert(before.extract(uuid));
    Watched& watched = gpus_[uuid];
    const bool is_back = watched.gpu.card().empty() || (watched.is_let_go && !out_.contains(uuid)) ||
                         watched.gpu.is_missing() != gpu.is_missing();
    if (is_back) watched = {.is_worn_out = watched.is_worn_out};
    if (watched.gpu.number() != gpu.number()) watched.check_at = Millis::min();
    watched.gpu = gpu;
  }
  std::erase_if(readings_, [&](const auto& entry) { return !gpus_.contains(entry.first); });
  if (!gpus_.empty() && !worker_) worker_.emplace(loop_);
  PollSoon();
}

void GpuMonitor::SetOut(std::set<std::string> uuids) {
  if (uuids == out_) return;
  out_ = std::move(uuids);
  // The card may have been reset, replaced or divided meanwhile.
  if (std::ranges::any_of(
          gpus_, [&](const auto& entry) { return entry.second.is_let_go && !out_.contains(entry.first); }))
    listener_.on_stale();
  PollSoon();
}

void GpuMonitor::Refresh(std::set<std::string> uuids, net::Task done) {
  waiters_.push_back({std::move(uuids), polls_ + 1, std::move(done)});
  PollSoon();
}

void GpuMonitor::Recheck(const std::set<std::string>& uuids, net::Task done) {
  for (auto& [uuid, watched] : gpus_) {
    if (!uuids.contains(uuid)) continue;
    watched.check_follows_failure = true;
    watched.check_at = Millis::min();
  }
  Refresh(uuids, std::move(done));
}

std::string GpuMonitor::NumberOf(const std::string& uuid) const {
  const auto found = gpus_.find(uuid);
  if (found == gpus_.end()) return uuid;
  return found->second.number.empty() ? std::to_string(found->second.gpu.number()) : found->second.number;
}

bool GpuMonitor::has_let_go() const {
  return std::ranges::any_of(
      gpus_, [](const auto& entry) { return entry.second.is_let_go && !entry.second.gpu.is_missing(); });
}

void GpuMonitor::PollSoon() {
  polls_again_ = true;
  if (!is_polling_) timer_.Start(Millis(0), [this] { Poll(); });
}

void GpuMonitor::LetGo(const Holders& holders) {
  std::set<std::string> needed_cards;
  for (const auto& [uuid, watched] : gpus_) {
    if (!out_.contains(uuid) || holders.contains(uuid)) needed_cards.insert(watched.gpu.card());
  }
  for (auto& [uuid, watched] : gpus_) {
    if (needed_cards.contains(watched.gpu.card())) continue;
    watched.is_let_go = true;
    watched.probe.reset();
  }
}

void GpuMonitor::InterruptJobsOfMissingGpus(const Holders& holders) {
  for (auto& [uuid, watched] : gpus_) {
    if (!watched.gpu.is_missing() || !has_driver_) continue;
    const bool had_holders = std::exchange(watched.has_holders, holders.contains(uuid));
    if (had_holders || !watched.has_holders) continue;
    readings_[uuid].set_uuid(uuid);
    Report(*readings_[uuid].mutable_interruption(), uuid, WhyUnready(watched));
    listener_.on_news();
  }
}

void GpuMonitor::Poll() {
  ++polls_;
  is_polling_ = true;
  polls_again_ = false;
  const Holders holders = listener_.holders();
  LetGo(holders);
  InterruptJobsOfMissingGpus(holders);
  pb::HelperRequest request;
  request.mutable_read()->set_vendor(vendor_);
  std::vector<std::string> uuids;
  for (const std::string& uuid : order_) {
    const Watched& watched = gpus_.at(uuid);
    if (watched.is_let_go || watched.gpu.is_missing() || !breakdown_.empty()) continue;
    *request.mutable_read()->add_gpus() = watched.gpu;
    uuids.push_back(uuid);
  }
  // Only the end of its process makes the library close a card.
  if (std::exchange(opened_, request.SerializeAsString()) != opened_) helper_.reset();
  if (uuids.empty()) return FinishPoll();
  if (!helper_) helper_.emplace(loop_, std::bind_front(&GpuMonitor::OnEvent, this));
  helper_->Ask(request, kLongestPoll, std::bind_front(&GpuMonitor::OnAnswer, this, uuids));
}

void GpuMonitor::OnAnswer(const std::vector<std::string>& uuids, const Result<pb::HelperReply>& reply) {
  if (!reply.ok()) return OnBreakdown(reply.error());
  for (const std::string& notice : reply->notices()) listener_.on_notice(notice);
  std::vector<std::optional<pb::HostGpu>> gpus;
  gpus.reserve(uuids.size());
  for (const std::string& uuid : uuids)
    gpus.push_back(gpus_.contains(uuid) ? std::optional(gpus_.at(uuid).gpu) : std::nullopt);
  worker_->Post([this, uuids, gpus, holders = listener_.holders(),
                 samples = std::vector(reply->samples().begin(), reply->samples().end())]() mutable {
    for (size_t at = 0; at < uuids.size(); ++at) {
      if (gpus[at]) FindOccupants(*gpus[at], holders[uuids[at]], settings_, samples.at(at));
    }
    loop_.Post([this, uuids, samples, holders] { OnSamples(uuids, samples, holders); });
  });
}

void GpuMonitor::OnSamples(const std::vector<std::string>& uuids, std::vector<pb::GpuSample> samples,
                           const Holders& holders) {
  std::set<std::string> cards_with_jobs;
  for (const std::string& uuid : uuids) {
    if (gpus_.contains(uuid) && !holders.at(uuid).empty()) cards_with_jobs.insert(gpus_.at(uuid).gpu.card());
  }
  trouble_.clear();
  bool is_stale = false;
  for (size_t at = 0; at < uuids.size(); ++at) {
    if (!gpus_.contains(uuids[at])) continue;
    Watched& watched = gpus_.at(uuids[at]);
    const pb::GpuSample before = std::exchange(watched.sample, std::move(samples[at]));
    const pb::GpuSample& sample = watched.sample;
    watched.sample.mutable_reading()->set_uuid(uuids[at]);
    watched.has_holders = !holders.at(uuids[at]).empty();
    watched.is_worn_out =
        !sample.wear().empty() && (watched.is_worn_out || !cards_with_jobs.contains(watched.gpu.card()));
    if (sample.must_stop_jobs() && !before.must_stop_jobs())
      Report(*readings_[uuids[at]].mutable_interruption(), uuids[at], sample.unready());
    if (sample.needs_reboot()) trouble_ = "its GPU driver asks for a reboot";
    // Links and the NVLink domain are known only once the fabric is up.
    is_stale |= !before.unready().empty() && sample.unready().empty() && sample.defect().empty();
    // CUDA skips a card that it cannot open, so the numbers of the others may have changed.
    if (!confines_ && !sample.defect().empty() && before.defect().empty()) {
      for (auto& [uuid, other] : gpus_) other.check_at = Millis::min();
    }
    if (const auto overuse =
            FindOveruse(watched.gpu.about(), sample.reading().memory_used_mib(), holders.at(uuids[at])))
      listener_.on_overuse(*overuse);
  }
  if (is_stale) listener_.on_stale();
  FinishPoll();
}

void GpuMonitor::OnBreakdown(const Error& error) {
  log::Warn("cannot read the GPUs: {}", error.message);
  breakdown_ = error.message;
  helper_.reset();
  if (error.code == ErrorCode::kUnavailable) trouble_ = "its GPU driver does not answer";
  for (auto& [uuid, watched] : gpus_) {
    if (!watched.is_let_go) watched = {.gpu = watched.gpu, .is_worn_out = watched.is_worn_out};
  }
  const Millis now = net::MonotonicNow();
  const bool is_repeat = std::exchange(broke_down_at_, now) > now - 2 * settings_.RetryAfter();
  relisting_.Start(is_repeat ? settings_.RetryAfter() : Millis(0), listener_.on_stale);
  FinishPoll();
}

void GpuMonitor::FinishPoll() {
  StartChecks();
  Publish();
  const auto is_being_checked = [&](const std::string& uuid) {
    return gpus_.contains(uuid) && (gpus_.at(uuid).probe || IsCheckDue(gpus_.at(uuid)));
  };
  for (Waiter& waiter : std::exchange(waiters_, {})) {
    const bool is_served = waiter.poll <= polls_ && std::ranges::none_of(waiter.uuids, is_being_checked);
    is_served ? waiter.done() : waiters_.push_back(std::move(waiter));
  }
  is_polling_ = false;
  if (polls_again_ || !gpus_.empty())
    timer_.Start(polls_again_ ? Millis(0) : settings_.interval, [this] { Poll(); });
}

void GpuMonitor::OnEvent(const pb::GpuEvent& event) {
  for (const auto& [uuid, watched] : gpus_) {
    if (watched.gpu.card() != event.card()) continue;
    pb::GpuReading& reading = readings_[uuid];
    reading.set_uuid(uuid);
    if (event.kind() == pb::GpuEvent::XID) reading.set_last_xid(event.xid());
    const EventEffect effect = EffectOf(event, watched.gpu, settings_);
    if (effect.kind == EventEffect::Kind::kNone) continue;
    Report(
        effect.kind == EventEffect::Kind::kFault ? *reading.mutable_fault() : *reading.mutable_interruption(),
        uuid, effect.message);
    listener_.on_news();
  }
  PollSoon();
}

std::string GpuMonitor::WhyUnready(const Watched& watched) const {
  const pb::GpuSample& sample = watched.sample;
  if (watched.gpu.is_missing()) return "the driver no longer lists it";
  if (watched.is_let_go) return "the agent has let go of it, so that it can be reset";
  if (!breakdown_.empty()) return breakdown_;
  if (!sample.unready().empty()) return sample.unready();
  if (!sample.wear().empty() && !watched.is_worn_out) return sample.wear();
  if (!watched.cuda_error.empty()) return "CUDA does not start on it: " + watched.cuda_error;
  return watched.has_cuda ? "" : "it is being checked";
}

void GpuMonitor::Publish() {
  bool has_news = false;
  for (const auto& [uuid, watched] : gpus_) {
    const bool is_read = watched.sample.has_reading() && !watched.is_let_go;
    const pb::GpuReading before =
        std::exchange(readings_[uuid], is_read ? watched.sample.reading() : pb::GpuReading());
    pb::GpuReading& reading = readings_[uuid];
    reading.set_uuid(uuid);
    reading.set_unready(WhyUnready(watched));
    if (before.has_last_xid()) reading.set_last_xid(before.last_xid());
    if (before.has_fault()) *reading.mutable_fault() = before.fault();
    if (before.has_interruption()) *reading.mutable_interruption() = before.interruption();
    if (before.has_defect() && !is_read) *reading.mutable_defect() = before.defect();
    const std::string& defect = watched.sample.defect().empty() && watched.is_worn_out
                                    ? watched.sample.wear()
                                    : watched.sample.defect();
    if (is_read && !defect.empty()) {
      // The same after a restart of the agent, which must not undo an administrator's `node resume`.
      reading.mutable_defect()->set_id(boot_id_ + " " + defect);
      reading.mutable_defect()->set_message(defect);
    }
    has_news |= before.busy().empty() != reading.busy().empty() || before.unready() != reading.unready() ||
                before.defect().id() != reading.defect().id();
  }
  if (has_news) listener_.on_news();
}

bool GpuMonitor::IsCheckDue(const Watched& watched) const {
  return watched.check_at && *watched.check_at <= net::MonotonicNow() && watched.sample.has_reading() &&
         watched.sample.unready().empty() && !watched.is_let_go && breakdown_.empty();
}

void GpuMonitor::StartChecks() {
  for (auto& [uuid, watched] : gpus_) {
    if (watched.probe || !IsCheckDue(watched)) continue;
    if (vendor_ != kNvidia || !settings_.checks_cuda) {
      watched.has_cuda = true;
      watched.check_at.reset();
    } else if (std::ranges::count_if(gpus_, [](const auto& entry) { return entry.second.probe != nullptr; }) <
               kProbesAtOnce) {
      Probe(watched, confines_ || watched.gpu.has_part());
    }
  }
}

void GpuMonitor::Probe(Watched& watched, bool by_uuid) {
  pb::HelperRequest request;
  pb::HelperRequest::Probe& probe = *request.mutable_probe();
  if (by_uuid) probe.set_uuid(watched.gpu.about().uuid());
  probe.set_card(watched.gpu.card());
  // A context takes memory, which whoever is there may need.
  const pb::GpuReading& reading = watched.sample.reading();
  probe.set_makes_context(reading.busy().empty() && reading.processes() == 0 && !watched.has_holders);
  watched.probe = std::make_unique<GpuHelper>(loop_);
  watched.probe->Ask(request, kLongestProbe, [this, &watched, by_uuid](const Result<pb::HelperReply>& reply) {
    OnChecked(watched, reply, by_uuid);
  });
}

void GpuMonitor::OnChecked(Watched& watched, const Result<pb::HelperReply>& reply, bool by_uuid) {
  const std::string& uuid = watched.gpu.about().uuid();
  // Beside a broken card, or beside one in MIG mode, CUDA may have no number for this one.
  if (!reply.ok() && !by_uuid) return Probe(watched, true);
  watched.probe.reset();
  watched.has_cuda = reply.ok();
  watched.cuda_error = reply.ok() ? "" : reply.error().message;
  watched.check_at = reply.ok() ? std::nullopt : std::optional(net::MonotonicNow() + settings_.RetryAfter());
  if (reply.ok()) watched.number = by_uuid ? uuid : std::to_string(reply->number());
  if (std::exchange(watched.check_follows_failure, false) && !reply.ok())
    Report(*readings_[uuid].mutable_interruption(), uuid, WhyUnready(watched));
  PollSoon();
}

}  // namespace muster::agent

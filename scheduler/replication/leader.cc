#include "scheduler/replication/leader.h"

#include <thread>

#include "common/base/text.h"
#include "common/base/version.h"
#include "common/logging/logging.h"
#include "scheduler/config/shared_config.h"
#include "scheduler/replication/follower.h"

namespace muster::replication {
namespace {

using namespace std::chrono_literals;

constexpr Millis kBeatInterval = 200ms;
// A single request may hold the loop for seconds, and a standby would do no better with it.
constexpr Millis kLongestStall = 30s;
constexpr Millis kLargestClockError = 30s;

void Describe(const StandbySet::Report& report, uint64_t head, pb::MemberStatus& status) {
  status.set_role(pb::MemberStatus::STANDBY);
  status.set_in_sync(report.is_in_sync);
  if (!report.state) {
    return status.add_troubles(Format("its scheduler does not follow: {}; see its log",
                                      report.failure.empty() ? "it has not answered yet" : report.failure));
  }
  const pb::StandbyState& state = *report.state;
  status.set_version(Printable(state.version()));
  status.set_lag(head - std::min(head, state.index()));
  if (!report.is_in_sync)
    status.add_troubles("it is catching up" + (report.failure.empty() ? "" : ", after: " + report.failure));
  if (!state.trouble().empty()) status.add_troubles(Printable(state.trouble()));
  for (const std::string& lack : state.lacks()) status.add_troubles(Printable(lack));
  if (state.version() != kVersion) {
    status.add_troubles(Format("it runs release {}, and the leader {}; install one release on all schedulers",
                               status.version(), kVersion));
  }
  if (std::chrono::abs(report.clock_error) > kLargestClockError) {
    status.add_troubles(
        Format("its clock is {} {} the leader's, so tokens and reservations would end at wrong times; run "
               "NTP on both",
               FormatDuration(std::chrono::round<std::chrono::seconds>(std::chrono::abs(report.clock_error))),
               report.clock_error > 0ms ? "ahead of" : "behind"));
  }
}

}  // namespace

Leader::Leader(net::EventLoop& loop, const Config& config, const pb::Membership& membership, EtcdClient& etcd,
               SharedLog& log, const store::Store& store)
    : loop_(loop),
      config_(config),
      membership_(membership),
      etcd_(etcd),
      log_(log),
      store_(store),
      head_(store.position().index()),
      loop_alive_at_(loop.Now()),
      confirmed_at_(loop.Now()),
      alive_timer_(loop),
      confirmer_(loop),
      // The newest commit may still be on its way from etcd into the store.
      standbys_(config, membership, etcd.tls(), log, store, [this] { return head_ - 1; }) {
  NoteLoopIsAlive();
  std::thread(&Leader::Beat, this).detach();
  std::thread(&Leader::TrimLog, this).detach();
  for (const pb::Member& member : membership.members())
    std::thread(&Leader::WatchEtcd, this, member).detach();
}

void Leader::InTerm(const std::function<Status()>& call) {
  const uint64_t ticket = last_ticket_;
  const Millis start = net::MonotonicNow();
  if (const Status held = call(); !held.ok()) {
    // The loop's thread is about to end the process.
    if (is_leaving_) std::this_thread::sleep_for(1min);
    StepDown(held.error());
  }
  const std::scoped_lock lock(mutex_);
  confirmed_ticket_ = std::max(confirmed_ticket_, ticket);
  confirmed_at_ = std::max(confirmed_at_, start);
}

Status Leader::Commit(const pb::Commit& commit) {
  InTerm([&]() -> Status {
    MUSTER_ASSIGN(const size_t bytes, log_.Append(commit));
    appended_bytes_ += bytes;
    return {};
  });
  head_ = commit.position().index();
  return {};
}

bool Leader::IsLatelyConfirmed() const {
  const std::scoped_lock lock(mutex_);
  return loop_.Now() < confirmed_at_ + kLongestSilence;
}

void Leader::WhenConfirmed(uint64_t ticket, net::Task task) {
  unconfirmed_.emplace(ticket, std::move(task));
  AnswerConfirmed();
}

void Leader::AnswerConfirmed() {
  std::unique_lock lock(mutex_);
  const uint64_t confirmed = confirmed_ticket_;
  lock.unlock();
  while (!unconfirmed_.empty() && unconfirmed_.begin()->first <= confirmed)
    unconfirmed_.extract(unconfirmed_.begin()).mapped()();
  if (unconfirmed_.empty() || std::exchange(is_confirming_, true)) return;
  confirmer_.Post([this] {
    InTerm([this] { return log_.Confirm(); });
    loop_.Post([this] {
      is_confirming_ = false;
      AnswerConfirmed();
    });
  });
}

void Leader::NoteLoopIsAlive() {
  loop_alive_at_ = loop_.Now();
  alive_timer_.Start(1s, [this] { NoteLoopIsAlive(); });
}

// A pause of the whole process says nothing about its loop, so this counts beats and not time.
void Leader::Beat() {
  Millis seen{};
  for (int64_t unanswered = 0;; std::this_thread::sleep_for(kBeatInterval)) {
    const Millis alive_at = loop_alive_at_;
    unanswered = std::exchange(seen, alive_at) == alive_at ? unanswered + 1 : 0;
    const bool is_stalled = unanswered > kLongestStall / kBeatInterval;
    if (is_stalled && ChooseSuccessor("").ok()) {
      (void)HandOver(*ChooseSuccessor(""));
      StepDown({ErrorCode::kFailed, "it has done nothing for " + FormatDuration(kLongestStall)});
    }
    InTerm([this] { return log_.Beat(); });
  }
}

void Leader::TrimLog() {
  // The last seconds stay, so that a standby that restarts needs no copy of the store.
  constexpr size_t kKeptTurns = 10;
  constexpr uint64_t kMostBytes = uint64_t{256} << 20;
  struct Mark {
    uint64_t index;
    uint64_t bytes;
  };
  std::deque<Mark> marks;
  for (uint64_t turn = 1, trimmed = 0;; std::this_thread::sleep_for(2s), ++turn) {
    marks.push_back({head_, appended_bytes_});
    uint64_t least = trimmed;
    for (; marks.back().bytes - marks.front().bytes > kMostBytes; marks.pop_front()) least = marks[1].index;
    const uint64_t limit = standbys_.TrimLimit(least);
    for (; marks.size() > kKeptTurns && marks.front().index <= limit; marks.pop_front())
      least = std::max(least, marks.front().index);
    // Beats leave history too.
    if (std::exchange(trimmed, least) != least || turn % kKeptTurns == 0)
      InTerm([&] { return log_.Trim(least); });
  }
}

void Leader::WatchEtcd(const pb::Member& member) {
  for (;; std::this_thread::sleep_for(1s)) {
    Status health = etcd_.CheckHealth(member);
    const std::scoped_lock lock(mutex_);
    etcd_health_[member.name()] = std::move(health);
  }
}

Result<std::string> Leader::ChooseSuccessor(const std::string& wanted) const {
  std::vector<StandbySet::Report> reports = standbys_.Reports();
  if (!wanted.empty()) std::erase_if(reports, [&](const auto& report) { return report.name != wanted; });
  if (reports.empty())
    return Error{ErrorCode::kNotFound, "there is no standby " + Quoted(wanted),
                 "give its name, as `muster admin standby list` shows it; a witness cannot lead"};
  std::erase_if(reports, [](const auto& each) {
    return !each.is_in_sync || !each.state || !each.state->trouble().empty() || !each.state->lacks().empty();
  });
  if (reports.empty()) {
    return Error{ErrorCode::kConflict,
                 wanted.empty() ? "no standby can take over now" : wanted + " cannot take over now",
                 "`muster admin standby list` says why"};
  }
  // During an upgrade, the lead moves on to the newer release.
  return std::ranges::max(reports,
                          [](const auto& a, const auto& b) {
                            return CompareVersions(a.state.value().version(), b.state.value().version()) < 0;
                          })
      .name;
}

Status Leader::HandOver(const std::string& successor) {
  log::Info("hands the lead over to {}", successor);
  is_leaving_ = true;
  return log_.ChangeLead([&](pb::Lead& lead) { lead.set_successor(successor); });
}

Status Leader::GoOnAlone() {
  log::Info("goes on without standbys");
  is_leaving_ = true;
  MUSTER_TRY(log_.ChangeLead([](pb::Lead& lead) { lead.set_ended(true); }));
  return DropMembership(config_);
}

CopyCheck Leader::NewCopyCheck() const {
  std::vector<CopyCheck::Standby> standbys;
  for (const pb::Member& member : membership_.members()) {
    const auto is_in_sync = [this, name = member.name()] {
      return std::ranges::any_of(standbys_.Reports(),
                                 [&](const auto& each) { return each.name == name && each.is_in_sync; });
    };
    if (is_in_sync()) standbys.push_back({member.name(), {member, etcd_.tls(), term()}, is_in_sync});
  }
  return {config_.state_dir, std::move(standbys)};
}

std::vector<pb::MemberStatus> Leader::Members() const {
  const std::vector<StandbySet::Report> reports = standbys_.Reports();
  const auto in_force = store_.Config();
  const auto compare_config = [&](const std::string& digest, pb::MemberStatus& status) {
    if (!in_force.ok() || digest == in_force->digest()) return;
    status.add_troubles(
        Format("its configuration file is not the one in force; copy that from {}, and reload",
               Printable(in_force->host())));
  };
  std::vector<pb::MemberStatus> members;
  const std::scoped_lock lock(mutex_);
  for (const pb::Member& member : membership_.members()) {
    pb::MemberStatus& status = members.emplace_back();
    status.set_name(member.name());
    status.set_address(member.address());
    status.set_role(member.witness() ? pb::MemberStatus::WITNESS : pb::MemberStatus::LEADER);
    if (!member.witness()) status.set_url(AddressOf(member).Url());
    if (const auto report = std::ranges::find(reports, member.name(), &StandbySet::Report::name);
        report != reports.end()) {
      Describe(*report, head_, status);
      if (const auto& state = report->state) compare_config(state->config_digest(), status);
    } else if (!member.witness()) {
      status.set_version(std::string(kVersion));
      status.set_in_sync(true);
      status.set_lag(0);
      compare_config(scheduler::LoadedDigest(config_), status);
      if (std::ranges::none_of(reports, &StandbySet::Report::is_in_sync))
        status.add_troubles(
            "new logs and files have one copy, and no standby can take over until one is in sync");
    }
    const auto health = etcd_health_.find(member.name());
    status.set_etcd_healthy(health != etcd_health_.end() && health->second.ok());
    if (health != etcd_health_.end() && !health->second.ok()) {
      status.add_troubles(Format("its etcd does not answer: {}; see the log of muster-etcd there",
                                 health->second.error().message));
    }
  }
  return members;
}

}  // namespace muster::replication

#include "scheduler/replication/follower.h"

#include <thread>

#include "common/base/text.h"
#include "common/daemon/daemon.h"
#include "common/daemon/systemd.h"
#include "common/logging/logging.h"
#include "common/net/event_loop.h"

namespace muster::replication {

using namespace std::chrono_literals;

store::UnfinishedJobs Follower::Run() {
  if (const Status loaded = store_ != nullptr ? jobs_.Load(*store_) : Status(); !loaded.ok()) {
    log::Warn("{}; it needs a new copy", loaded.error().message);
    needs_store_ = true;
  }
  for (std::string status;;) {
    const Result<Next> next = Look();
    if (next.ok() && *next == Next::kLead) return std::move(jobs_);
    const std::string trouble = next.ok() ? "" : next.error().Line();
    std::string leader;
    standing_.Change([&](Standing::Facts& facts) {
      facts.state.set_trouble(trouble);
      facts.state.set_needs_store(needs_store_);
      facts.state.set_index(needs_store_ ? 0 : store_->position().index());
      if (net::MonotonicNow() > changed_at_ + kLongestSilence && !has_ended_) facts.leader.clear();
      leader = facts.leader;
    });
    const std::string now = !next.ok()       ? "standby, and cannot lead: " + trouble
                            : leader.empty() ? status
                                             : "standby of " + leader;
    if (std::exchange(status, now) != now) {
      log::Write(next.ok() ? log::Level::kInfo : log::Level::kWarning, status);
      systemd::ReportStatus(status);
    }
    if (!next.ok() || *next == Next::kWait) std::this_thread::sleep_for(next.ok() ? 80ms : 250ms);
  }
}

Result<Follower::Next> Follower::Look() {
  const Millis start = net::MonotonicNow();
  auto view = log_.Look(needs_store_ ? std::nullopt : std::optional(store_->position().index()), 3s);
  const Millis now = net::MonotonicNow();
  if (!view.ok() || now > start + 200ms) readable_since_ = now;
  MUSTER_TRY(view);
  const pb::Lead& lead = view->lead;
  if (view->lead_revision == 0) {
    return Error{ErrorCode::kUnavailable,
                 Format("etcd is empty, since {} has not begun to lead", membership_.founder()),
                 "if it had, etcd has lost its data: run `muster admin promote` on the last leader's host"};
  }
  if (lead.cluster_id() != membership_.cluster_id()) {
    return Error{
        ErrorCode::kConflict,
        Format("its etcd is of cluster {}, not {}", Printable(lead.cluster_id()), membership_.cluster_id()),
        "run `muster admin standby add` for this host again"};
  }
  const std::tuple seen(view->lead_revision, view->beat_revision, view->head);
  if (last_seen_ != seen) {
    has_seen_a_leader_ |= last_seen_.has_value();
    last_seen_ = seen;
    changed_at_ = now;
    standing_.Change([&](Standing::Facts& facts) {
      facts.term = std::max(facts.term, lead.term());
      facts.leader = lead.successor().empty() && lead.leader() != membership_.own_name() ? lead.leader() : "";
    });
  }
  MUSTER_TRY(Apply(*view));
  if (!needs_store_ && store_->position().index() < view->head) return Next::kLookAgain;
  if (lead.ended()) MUSTER_TRY(OnEnded(lead));
  if (needs_store_)
    return Error{ErrorCode::kUnavailable, "it waits for the leader to send it a copy of the store",
                 store_ == nullptr ? "" : "if that leader is gone for good, run `muster admin promote`"};
  MUSTER_TRY(store_->FormatVersion(config_.StoreDir()));
  if (!IsLeaderGone(lead)) return Next::kWait;
  MUSTER_TRY(CheckMayLead(lead));
  MUSTER_ASSIGN(const bool leads, log_.TakeOver(*view, membership_.own_name(), standing_.Get().state.disk()));
  return leads ? Next::kLead : Next::kLookAgain;
}

Status Follower::Apply(SharedLog::View& view) {
  if (needs_store_) return {};
  if (store_->position().index() > view.head) {
    return Error{ErrorCode::kConflict,
                 Format("etcd has gone back to commit {}, and the store has {}", view.head,
                        store_->position().index()),
                 "run `muster admin promote` on the last leader's host"};
  }
  needs_store_ = view.is_trimmed;
  for (const pb::Commit& commit : view.commits) jobs_.Note(commit);
  const Status replayed = store_->Replay(std::move(view.commits));
  if (replayed.ok()) return {};
  // After a failed write, the store must be opened anew.
  if (replayed.error().code != ErrorCode::kConflict) log::Fatal(replayed.error().Line());
  log::Warn("{}; it needs a new copy of the store", replayed.error().message);
  needs_store_ = true;
  return {};
}

Status Follower::OnEnded(const pb::Lead& lead) {
  // It was interrupted between telling etcd and acting on that.
  if (lead.leader() == membership_.own_name() && !needs_store_) {
    MUSTER_TRY(DropMembership(config_));
    RestartDaemon();
  }
  has_ended_ = true;
  standing_.Change([&](Standing::Facts& facts) { facts.leader = lead.leader(); });
  if (!Exists(EndedMarker(config_))) MUSTER_TRY(ReplaceFile(EndedMarker(config_), ""));
  return Error{ErrorCode::kConflict, Printable(lead.leader()) + " has gone on without this standby",
               "run `muster admin standby leave` on this host, or add it again"};
}

bool Follower::IsLeaderGone(const pb::Lead& lead) const {
  // This process has the lock that the leader had.
  if ((lead.successor().empty() ? lead.leader() : lead.successor()) == membership_.own_name()) return true;
  const Millis now = net::MonotonicNow();
  // A leader that still calls is probably waiting for etcd to hold an election, and gets a moment after that.
  const std::optional<Millis> called_at = standing_.Get().called_at;
  const bool still_calls = called_at && now < *called_at + kLongestSilence * 3 / 4;
  return now >= std::max(changed_at_, still_calls ? readable_since_ : Millis()) + kLongestSilence;
}

Status Follower::CheckMayLead(const pb::Lead& lead) const {
  const auto listed = lead.in_sync().find(membership_.own_name());
  if (listed == lead.in_sync().end() || listed->second != standing_.Get().state.disk()) {
    return Error{ErrorCode::kUnavailable,
                 Format("{} has stopped leading, and this host may lack some of its logs and files",
                        Printable(lead.leader())),
                 "start it again; to go on without them, run `muster admin promote`"};
  }
  if (has_seen_a_leader_) return {};
  // While this host was down, another may have been promoted.
  for (const pb::Member& member : membership_.members()) {
    if (member.witness() || member.name() == membership_.own_name() || !leads_alone_(member)) continue;
    return Error{ErrorCode::kConflict,
                 member.name() + " leads without this etcd, as after `muster admin promote`",
                 "run `muster admin standby leave` on this host, or add it again"};
  }
  return {};
}

}  // namespace muster::replication

#include "scheduler/replication/standby_set.h"

#include <thread>

#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/daemon/daemon.h"
#include "common/logging/logging.h"
#include "common/net/event_loop.h"
#include "scheduler/blobs/blob_files.h"
#include "scheduler/logs/writer.h"
#include "scheduler/replication/file_walk.h"

namespace muster::replication {
namespace {

using namespace std::chrono_literals;

constexpr Millis kCallInterval = 200ms;
constexpr Millis kCallTimeout = 1500ms;
// For a standby that answers calls, but whose disk hangs.
constexpr Millis kWriteTimeout = 20s;
constexpr size_t kFilesPerRequest = 1000;

}  // namespace

void StepDown(const Error& why) {
  log::Warn("no longer leads: {}", why.Line());
  RestartDaemon();
}

StandbySet::StandbySet(const Config& config, const pb::Membership& membership, const net::TlsContext& tls,
                       SharedLog& log, const store::Store& store, std::function<uint64_t()> newest_index)
    : state_dir_(config.state_dir),
      comparison_interval_(12 * config.retention.interval),
      log_(log),
      store_(store),
      newest_index_(std::move(newest_index)) {
  const auto link_to = [&](const pb::Member& member) { return StandbyLink(member, tls, log.term()); };
  for (const pb::Member& member : membership.members()) {
    if (member.witness() || member.name() == membership.own_name()) continue;
    standbys_.emplace_back(member, link_to(member), link_to(member));
  }
  for (Standby& standby : standbys_) {
    std::thread(&StandbySet::Watch, this, std::ref(standby), link_to(standby.member)).detach();
    std::thread(&StandbySet::KeepInSync, this, std::ref(standby), link_to(standby.member)).detach();
  }
}

StandbySet::Some StandbySet::Receiving() {
  Some some;
  for (Standby& standby : standbys_) {
    if (standby.receives) some.push_back(&standby);
  }
  return some;
}

net::Patience StandbySet::PatienceWith(const Standby& standby) {
  return {net::MonotonicNow() + kWriteTimeout, -1,
          [&standby, before = standby.failures.load()] { return standby.failures == before; }};
}

// Other writers send to it, and so wait here too, until etcd has the change.
void StandbySet::Drop(Standby& standby, const Error& why) {
  const std::scoped_lock list_lock(list_mutex_);
  std::unique_lock lock(mutex_);
  const bool was_in_sync = standby.report.is_in_sync;
  lock.unlock();
  if (was_in_sync) {
    const Status changed =
        log_.ChangeLead([&](pb::Lead& lead) { lead.mutable_in_sync()->erase(standby.member.name()); });
    if (!changed.ok()) StepDown(changed.error());
    log::Warn("standby {} is out of sync: {}", standby.member.name(), why.Line());
  }
  standby.receives = false;
  ++standby.failures;
  lock.lock();
  standby.report.is_in_sync = false;
  standby.report.failure = why.Line();
}

Status StandbySet::Change(const std::vector<std::string>& paths, const std::function<Status()>& change) {
  std::unique_lock lock(mutex_);
  const uint64_t number = *changes_.insert(++last_change_).first;
  lock.unlock();
  Status changed = change();
  std::vector<std::string> relative;
  relative.reserve(paths.size());
  for (const std::string& path : paths) {
    if (std::string rest = path.substr(state_dir_.size() + 1); IsMirrored(rest))
      relative.push_back(std::move(rest));
  }
  // A standby that begins to receive after this is compared with files that have changed already.
  SendFiles(Receiving(), relative);
  lock.lock();
  changes_.erase(number);
  change_ended_.notify_all();
  return changed;
}

void StandbySet::AwaitChanges() {
  std::unique_lock lock(mutex_);
  change_ended_.wait(lock,
                     [this, last = last_change_] { return changes_.empty() || *changes_.begin() > last; });
}

void StandbySet::CopyLogs(const std::vector<LogTail>& tails) { SendLogs(Receiving(), tails); }

// Files are read under the mutex, so of two changes to one file the later also arrives later.
void StandbySet::SendFiles(Some standbys, const std::vector<std::string>& paths) {
  const auto has_failed = [&](Standby* standby, const auto& result) {
    if (!result.ok()) Drop(*standby, result.error());
    return !result.ok();
  };
  for (auto path = paths.begin(); path != paths.end() && !standbys.empty();) {
    const std::scoped_lock lock(files_mutex_);
    std::erase_if(standbys, [](const Standby* each) { return !each->receives; });
    pb::LeaderRequest request;
    for (size_t bytes = 0; path != paths.end() && bytes < kRequestBytes; ++path) {
      std::optional<pb::MirroredFile> file = ReadMirroredFile(state_dir_, *path);
      bytes += (file ? file->data().size() : 0) + kRequestBytes / kFilesPerRequest;
      if (file) *request.add_files() = std::move(*file);
    }
    std::erase_if(standbys, [&](Standby* each) {
      return has_failed(each, each->for_files.Send(request, PatienceWith(*each)));
    });
    std::erase_if(standbys, [&](Standby* each) {
      return has_failed(each, each->for_files.Receive(PatienceWith(*each)));
    });
  }
}

void StandbySet::SendLogs(const Some& standbys, const std::vector<LogTail>& tails) {
  std::map<Standby*, LogBacklog> backlogs;
  for (Standby* standby : standbys) backlogs.try_emplace(standby, tails);
  while (!backlogs.empty()) {
    const std::scoped_lock lock(logs_mutex_);
    std::erase_if(backlogs, [](const auto& each) { return !each.first->receives || each.second.empty(); });
    std::map<Standby*, Status> sent;
    for (auto& [standby, backlog] : backlogs) {
      pb::LeaderRequest request = backlog.NextRequest();
      sent[standby] = standby->for_logs.Send(request, PatienceWith(*standby));
    }
    for (const auto& [standby, status] : sent) {
      const auto reply = status.ok() ? standby->for_logs.Receive(PatienceWith(*standby)) : status.error();
      if (reply.ok()) {
        backlogs.at(standby).OnReply(*reply);
      } else {
        Drop(*standby, reply.error());
        backlogs.erase(standby);
      }
    }
  }
}

void StandbySet::Watch(Standby& standby, StandbyLink link) {
  for (std::string disk;; std::this_thread::sleep_for(kCallInterval)) {
    const auto reply = link.Call({}, net::Patience::For(kCallTimeout));
    std::unique_lock lock(mutex_);
    standby.report.state = reply.ok() ? std::optional(reply->state()) : std::nullopt;
    if (reply.ok()) {
      standby.report.clock_error = Millis((reply->state().wall_micros() - WallMicros()) / 1000);
      standby.follows_until = net::MonotonicNow() + 10s;
      if (!reply->state().needs_store()) standby.follows_from = reply->state().index();
    }
    lock.unlock();
    if (!reply.ok()) {
      Drop(standby, reply.error());
    } else if ((std::exchange(disk, reply->state().disk()) != reply->state().disk() ||
                reply->state().needs_store()) &&
               standby.receives) {
      Drop(standby, {ErrorCode::kFailed, "it has lost some of its state"});
    }
  }
}

void StandbySet::KeepInSync(Standby& standby, StandbyLink link) {
  for (Millis compared_at{};; std::this_thread::sleep_for(50ms)) {
    std::unique_lock lock(mutex_);
    const Report report = standby.report;
    lock.unlock();
    if (!report.state || (report.is_in_sync && net::MonotonicNow() < compared_at + comparison_interval_))
      continue;
    // A standby that is in sync is compared too, so that it drops what the leader no longer needs.
    const Status done = report.is_in_sync ? SendDifferences(standby, link, true) : CatchUp(standby, link);
    compared_at = net::MonotonicNow();
    if (done.ok()) continue;
    Drop(standby, done.error());
    std::this_thread::sleep_for(500ms);
  }
}

Status StandbySet::CatchUp(Standby& standby, StandbyLink& link) {
  const uint64_t failures = standby.failures;
  const std::string& name = standby.member.name();
  MUSTER_ASSIGN(const pb::StandbyReply first, link.Call({}, PatienceWith(standby)));
  if (first.state().needs_store()) {
    log::Info("sends standby {} a copy of the store", name);
    std::unique_lock lock(mutex_);
    standby.follows_from = newest_index_();
    lock.unlock();
    MUSTER_TRY(SendStore(store_, link, [&] { return PatienceWith(standby); }));
    return Error{ErrorCode::kUnavailable, "it is loading a new copy of the store"};
  }
  standby.receives = true;
  MUSTER_TRY(SendDifferences(standby, link, false));
  const std::scoped_lock list_lock(list_mutex_);
  if (standby.failures != failures) return {};
  const Status changed =
      log_.ChangeLead([&](pb::Lead& lead) { (*lead.mutable_in_sync())[name] = first.state().disk(); });
  if (!changed.ok()) StepDown(changed.error());
  log::Info("standby {} is in sync", name);
  const std::scoped_lock lock(mutex_);
  standby.report.is_in_sync = true;
  standby.report.failure.clear();
  return {};
}

// A log that only the standby has may be the last copy of one that this host has lost.
bool StandbySet::IsRemovedOrExpired(const std::string& log_path) const {
  const auto job = store_.Job(ParseDigits(BaseName(DirName(log_path))).value_or(0));
  const std::optional<pb::StreamId> stream = logs::StreamAt(log_path);
  return IsMissing(job) || (job.ok() && stream && stream->replica().attempt() < job->first_logged_attempt());
}

Status StandbySet::SendDifferences(Standby& standby, StandbyLink& link, bool is_in_sync) {
  constexpr size_t kAtOnce = 64;
  std::vector<std::string> paths;
  std::vector<LogTail> tails;
  const auto send = [&]() -> Status {
    SendFiles({&standby}, std::exchange(paths, {}));
    SendLogs({&standby}, std::exchange(tails, {}));
    return standby.receives ? Status() : Error{ErrorCode::kInterrupted, "it failed while it caught up"};
  };
  const auto differs = [&](const pb::MirroredFile* own, const pb::MirroredFile* theirs) -> Status {
    const std::string& path = (own != nullptr ? own : theirs)->path();
    if (own != nullptr && path.ends_with(".log")) {
      const uint64_t from = theirs != nullptr ? theirs->version() : 0;
      if (from < own->version()) tails.push_back({Resolve(state_dir_, path), from});
    } else if (own == nullptr && path.starts_with("logs/")) {
      if (IsRemovedOrExpired(path) && !Exists(Resolve(state_dir_, path))) paths.push_back(path);
    } else if (own != nullptr || !is_in_sync || !blobs::IsInFileStore(theirs->link())) {
      // A standby that is in sync keeps such a stub until its object goes, so that it can delete that too.
      paths.push_back(path);
    }
    return paths.size() + tails.size() < kAtOnce ? Status() : send();
  };
  Status compared = CompareFiles(state_dir_, link, [&] { return PatienceWith(standby); }, differs);
  if (compared.ok()) compared = send();
  // It has been dropped already, with the cause.
  return compared.ok() || compared.error().code != ErrorCode::kInterrupted ? compared : Status();
}

std::vector<StandbySet::Report> StandbySet::Reports() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Report> reports;
  for (const Standby& standby : standbys_) reports.push_back(standby.report);
  return reports;
}

uint64_t StandbySet::TrimLimit(uint64_t least) {
  uint64_t limit = UINT64_MAX;
  for (Standby& standby : standbys_) {
    std::unique_lock lock(mutex_);
    const uint64_t from = standby.follows_from;
    if (!standby.report.is_in_sync && net::MonotonicNow() > standby.follows_until) continue;
    lock.unlock();
    if (from >= least) limit = std::min(limit, from);
    if (from < least && standby.receives)
      Drop(standby, {ErrorCode::kFailed, "its store has fallen too far behind"});
  }
  return limit;
}

}  // namespace muster::replication

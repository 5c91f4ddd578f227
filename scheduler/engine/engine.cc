#include "scheduler/engine/engine.h"

#include <algorithm>

#include "common/logging/logging.h"
#include "scheduler/core/usage_accounting.h"
#include "scheduler/store/unfinished_jobs.h"

namespace muster::scheduler {
namespace {

// A message takes several turns of the loop to be read.
constexpr int kQuietTurns = 8;
constexpr Millis kLongestBatch{40};

// The scheduler may have stopped before it had told all of `jobs` that one of these had ended.
std::vector<pb::JobRecord> FinishedButAwaited(const store::Store& store,
                                              const std::vector<pb::JobRecord>& jobs) {
  std::set<uint64_t> ids;
  for (const pb::JobRecord& job : jobs) {
    for (const pb::Condition& condition : job.conditions()) {
      const bool is_open = condition.each().empty()
                               ? condition.standing() == pb::Condition::OPEN
                               : condition.each().find(pb::Condition::OPEN) != std::string::npos;
      if (is_open) ids.insert(condition.job());
    }
  }
  for (const pb::JobRecord& job : jobs) ids.erase(job.id());
  std::vector<pb::JobRecord> finished;
  for (const uint64_t id : ids) {
    if (auto job = store.Job(id); job.ok()) finished.push_back(std::move(*job));
  }
  return finished;
}

}  // namespace

Result<core::Snapshot> LoadSnapshot(const store::Store& store, int64_t now_micros, Millis usage_half_life,
                                    std::optional<std::vector<pb::JobRecord>> jobs) {
  // Of anything older, less than 1% is left.
  constexpr int kHalfLives = 7;
  // Run times are learnt again from this many of the newest finished jobs.
  constexpr size_t kRecalledRuns = 1000;
  core::Snapshot snapshot;
  MUSTER_ASSIGN(snapshot.cluster, store.Cluster());
  MUSTER_ASSIGN(snapshot.nodes, store.Nodes());
  MUSTER_ASSIGN(snapshot.former_nodes, store.FormerNodes());
  MUSTER_ASSIGN(snapshot.users, store.Users());
  MUSTER_ASSIGN(snapshot.reservations, store.Reservations());
  store::UnfinishedJobs stored;
  if (!jobs) MUSTER_TRY(stored.Load(store));
  snapshot.jobs = jobs ? std::move(*jobs) : stored.Take();
  snapshot.awaited = FinishedButAwaited(store, snapshot.jobs);
  const Status recalled = store.VisitFinishedJobs(kRecalledRuns, [&](const pb::JobRecord& job) {
    if (const auto run = core::PastRunOf(job)) snapshot.past_runs.push_back(*run);
    return true;
  });
  // A damaged record of a finished job must not keep the others from running.
  if (!recalled.ok()) log::Warn("cannot learn run times from older jobs: {}", recalled.error().Line());
  std::ranges::reverse(snapshot.past_runs);
  const Millis since = Millis(now_micros / 1000) - kHalfLives * usage_half_life;
  MUSTER_TRY(store.Usage(since / std::chrono::hours(1), INT64_MAX)([&](const pb::UsageRecord& record) {
    snapshot.usage.push_back(record);
    return Status();
  }));
  return snapshot;
}

Status FoundCluster(store::Store& store, const std::string& id, pb::AuthorityRecord authority) {
  std::vector<pb::Record> records(2);
  records[0].mutable_cluster()->set_id(id);
  records[0].mutable_cluster()->set_epoch(1);
  *records[1].mutable_authority() = std::move(authority);
  return store.Commit(records);
}

Engine::Engine(net::Executor& loop, store::Store& store, DiskGuard& disk, core::Settings settings,
               core::Snapshot snapshot)
    : loop_(loop),
      store_(store),
      disk_(disk),
      core_(std::move(settings), std::move(snapshot), loop.NewSeed(), Now()),
      wakeup_(loop),
      pause_(loop) {
  ScheduleFlush();
}

Status Engine::Apply(core::Input input) {
  MUSTER_CHECK(!is_read_only_);
  ScheduleFlush();
  return core_.Apply(std::move(input), Now());
}

Result<std::optional<uint64_t>> Engine::FindEarlierRequest(const pb::RequestRecord& request) const {
  const auto stored = store_.Request(request.key());
  if (!stored.ok() && stored.error().code != ErrorCode::kNotFound) return stored.error();
  return core_.FindEarlierRequest(request, stored.ok() ? std::optional(*stored) : std::nullopt);
}

void Engine::Stage(pb::Record record) {
  MUSTER_CHECK(!is_read_only_);
  staged_.push_back(std::move(record));
  ScheduleFlush();
}

void Engine::WhenCommitted(Reader reader) {
  readers_.push_back(std::move(reader));
  ScheduleFlush();
}

void Engine::ReadInTurn(Reader reader) {
  slow_readers_.push_back(std::move(reader));
  ScheduleFlush();
}

void Engine::AfterCommit(net::Task task) {
  after_commit_.push_back(std::move(task));
  ScheduleFlush();
}

void Engine::ScheduleFlush() {
  has_news_ = true;
  if (std::exchange(flush_scheduled_, true)) return;
  FlushWhenQuiet(0, loop_.Now() + std::min(4 * last_flush_took_, kLongestBatch));
}

// Each batch writes a job's whole record, so a large gang's reports are best taken in few of them.
void Engine::FlushWhenQuiet(int quiet_turns, Millis latest) {
  loop_.Post([this, quiet_turns, latest] {
    const int quiet = std::exchange(has_news_, false) ? 0 : quiet_turns + 1;
    const Millis now = loop_.Now();
    if (quiet < kQuietTurns && now < latest) return FlushWhenQuiet(quiet, latest);
    Flush();
    last_flush_took_ = loop_.Now() - now;
  });
}

// A request takes a few turns of the loop, so after a long read there is a pause in which it can take them
// all.
void Engine::RunSlowReader(const Committed& committed) {
  if (slow_readers_.empty() || is_pausing_) return;
  const Millis start = loop_.Now();
  const Reader reader = std::move(slow_readers_.front());
  slow_readers_.pop_front();
  reader(committed);
  const Millis pause = (loop_.Now() - start) / 4;
  is_pausing_ = pause > Millis(0);
  if (is_pausing_) {
    pause_.Start(pause, [this] {
      is_pausing_ = false;
      ScheduleFlush();
    });
  } else if (!slow_readers_.empty()) {
    ScheduleFlush();
  }
}

void Engine::Flush() {
  flush_scheduled_ = false;
  core_.Plan(Now(), core_.state().settings.plan_budget);
  core::Effects effects = core_.TakeEffects();
  std::ranges::move(std::exchange(staged_, {}), std::back_inserter(effects.records));
  if (!effects.records.empty()) {
    disk_.MakeRoom();
    if (const Status written = store_.Commit(effects.records); !written.ok()) {
      log::Fatal(written.error().Line());
    }
  }
  const Committed committed(core_.state(), store_, disk_);
  is_read_only_ = true;
  for (const Observer& observer : observers_) observer(committed, effects);
  const std::vector<net::Task> tasks = std::exchange(after_commit_, {});
  for (const Reader& reader : std::exchange(readers_, {})) reader(committed);
  RunSlowReader(committed);
  is_read_only_ = false;
  for (const net::Task& task : tasks) task();
  if (const Millis next = core_.NextWakeup(); next != Millis::max()) {
    wakeup_.Start(next - loop_.Now(), [this] { ScheduleFlush(); });
  }
}

}  // namespace muster::scheduler

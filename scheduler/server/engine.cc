#include "scheduler/server/engine.h"

#include <algorithm>

#include "common/log.h"
#include "common/process.h"
#include "common/timestamps.h"

namespace muster::server {
namespace {

// Decisions in one batch. Requests and heartbeats get their turn before any more are taken.
constexpr size_t kPlanBudget = 256;
// A message takes several turns of the loop to be read.
constexpr int kQuietTurns = 8;
constexpr Millis kLongestBatch{40};

core::Now Now() { return {net::MonotonicNow(), WallMicros()}; }

}  // namespace

Result<core::Snapshot> LoadSnapshot(const store::Store& store, Millis usage_half_life) {
  // Of anything older, less than 1% is left.
  constexpr int kHalfLives = 7;
  core::Snapshot snapshot;
  MUSTER_ASSIGN(snapshot.cluster, store.Cluster());
  MUSTER_ASSIGN(snapshot.nodes, store.Nodes());
  MUSTER_ASSIGN(const std::vector<uint64_t> ids, store.UnfinishedJobIds());
  for (const uint64_t id : ids) {
    MUSTER_ASSIGN(snapshot.jobs.emplace_back(), store.Job(id));
  }
  const Millis since = Millis(WallMicros() / 1000) - kHalfLives * usage_half_life;
  MUSTER_TRY(store.Usage(since / std::chrono::hours(1), INT64_MAX)([&](const pb::UsageRecord& record) {
    snapshot.usage.push_back(record);
    return Status();
  }));
  return snapshot;
}

Engine::Engine(net::EventLoop& loop, store::Store& store, DiskGuard& disk, core::Settings settings,
               core::Snapshot snapshot)
    : loop_(loop),
      store_(store),
      disk_(disk),
      core_(std::move(settings), std::move(snapshot), RandomSeed(), Now()),
      wakeup_(loop) {
  ScheduleFlush();
}

Status Engine::Apply(core::Input input) {
  ScheduleFlush();
  return core_.Apply(std::move(input), Now());
}

Result<std::optional<uint64_t>> Engine::Recall(const pb::RequestRecord& request) const {
  const auto stored = store_.Request(request.key());
  if (!stored.ok() && stored.error().code != ErrorCode::kNotFound) return stored.error();
  return core_.Recall(request, stored.ok() ? std::optional(*stored) : std::nullopt);
}

void Engine::Stage(pb::Record record) {
  staged_.push_back(std::move(record));
  ScheduleFlush();
}

void Engine::AfterCommit(net::Task task) {
  after_commit_.push_back(std::move(task));
  ScheduleFlush();
}

void Engine::ScheduleFlush() {
  has_news_ = true;
  if (std::exchange(flush_scheduled_, true)) return;
  FlushWhenQuiet(0, net::MonotonicNow() + std::min(4 * last_flush_took_, kLongestBatch));
}

// Each batch writes a job's whole record, so a large gang's reports are best taken in few of them.
void Engine::FlushWhenQuiet(int quiet_turns, Millis latest) {
  loop_.Post([this, quiet_turns, latest] {
    const int quiet = std::exchange(has_news_, false) ? 0 : quiet_turns + 1;
    const Millis now = net::MonotonicNow();
    if (quiet < kQuietTurns && now < latest) return FlushWhenQuiet(quiet, latest);
    Flush();
    last_flush_took_ = net::MonotonicNow() - now;
  });
}

void Engine::Flush() {
  flush_scheduled_ = false;
  core_.Plan(Now(), kPlanBudget);
  core::Effects effects = core_.TakeEffects();
  std::ranges::move(std::exchange(staged_, {}), std::back_inserter(effects.records));
  if (!effects.records.empty()) {
    disk_.MakeRoom();
    if (const Status committed = store_.Commit(effects.records); !committed.ok()) {
      log::Fatal(committed.error().Line());
    }
  }
  for (const Observer& observer : observers_) observer(effects);
  for (const net::Task& task : std::exchange(after_commit_, {})) task();
  if (const Millis next = core_.NextWakeup(); next != Millis::max()) {
    wakeup_.Start(next - net::MonotonicNow(), [this] { ScheduleFlush(); });
  }
}

}  // namespace muster::server

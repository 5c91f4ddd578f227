// Runs the core against the store and the clock. Whatever arrives without a pause is one batch, with one
// synced write before anybody hears of it.
#pragma once

#include <functional>
#include <vector>

#include "common/net/event_loop.h"
#include "scheduler/core/core.h"
#include "scheduler/server/disk_guard.h"
#include "scheduler/store/store.h"

namespace muster::server {

Result<core::Snapshot> LoadSnapshot(const store::Store& store, Millis usage_half_life = {});

class Engine {
 public:
  using Observer = std::function<void(const core::Effects&)>;

  Engine(net::EventLoop& loop, store::Store& store, DiskGuard& disk, core::Settings settings,
         core::Snapshot snapshot);

  Status Apply(core::Input input);
  // As the core's, for request keys.
  [[nodiscard]] Result<std::optional<uint64_t>> Recall(const pb::RequestRecord& request) const;
  void Remember(pb::RequestRecord request) { core_.Remember(std::move(request)); }
  // A record of the server's own, for this batch.
  void Stage(pb::Record record);
  // Runs once this batch is on disk. The core then equals the store.
  void AfterCommit(net::Task task);
  // Sees every batch once it is on disk. It must not call Apply.
  void Observe(Observer observer) { observers_.push_back(std::move(observer)); }

  // Ahead of the store while a batch is open.
  [[nodiscard]] const core::State& state() const { return core_.state(); }
  [[nodiscard]] const store::Store& store() const { return store_; }
  [[nodiscard]] const DiskGuard& disk() const { return disk_; }

 private:
  void ScheduleFlush();
  void FlushWhenQuiet(int quiet_turns, Millis latest);
  void Flush();

  net::EventLoop& loop_;
  store::Store& store_;
  DiskGuard& disk_;
  core::Core core_;
  net::Timer wakeup_;
  std::vector<Observer> observers_;
  std::vector<pb::Record> staged_;
  std::vector<net::Task> after_commit_;
  Millis last_flush_took_{0};
  bool flush_scheduled_ = false;
  bool has_news_ = false;
};

}  // namespace muster::server

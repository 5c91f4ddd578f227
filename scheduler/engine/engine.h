// Makes the core's decisions durable. Inputs that arrive close together form one batch, and each batch is one
// numbered commit, which is on disk before any reply or message is sent. A failed commit ends the process.
// Use the engine only from the executor's thread.
#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "common/net/executor.h"
#include "scheduler/core/core.h"
#include "scheduler/engine/disk_guard.h"
#include "scheduler/store/store.h"

namespace muster::scheduler {

// Reads what the core starts from. Loads the usage records of the last seven `usage_half_life`s.
// `jobs` are the unfinished ones, if the caller has them.
Result<core::Snapshot> LoadSnapshot(const store::Store& store, int64_t now_micros,
                                    Millis usage_half_life = {},
                                    std::optional<std::vector<pb::JobRecord>> jobs = {});
// Gives an empty store its cluster id and its certificate authority.
Status FoundCluster(store::Store& store, const std::string& id, pb::AuthorityRecord authority);

// The core's state at a moment when it equals the store, so that no crash can undo what it shows. Only the
// engine makes one, and it is valid for the length of one callback.
class Committed {
 public:
  Committed(const Committed&) = delete;
  Committed& operator=(const Committed&) = delete;

  const core::State& state;
  const store::Store& store;
  const DiskGuard& disk;

 private:
  friend class Engine;
  Committed(const core::State& core_state, const store::Store& stored, const DiskGuard& guard)
      : state(core_state), store(stored), disk(guard) {}
};

class Engine {
 public:
  // An Observer or a Reader must not change the engine: Apply and Stage abort if called from one.
  using Observer = std::function<void(const Committed&, const core::Effects&)>;
  using Reader = std::function<void(const Committed&)>;

  Engine(net::Executor& loop, store::Store& store, DiskGuard& disk, core::Settings settings,
         core::Snapshot snapshot);

  // Gives the core an input, as part of the open batch. An input that is refused changes nothing.
  Status Apply(core::Input input);
  // Adds a record that the core knows nothing of, such as a token, to the open batch.
  void Stage(pb::Record record);
  // Idempotency keys, as in core::Core. FindEarlierRequest also looks in the store.
  [[nodiscard]] Result<std::optional<uint64_t>> FindEarlierRequest(const pb::RequestRecord& request) const;
  void RememberRequest(pb::RequestRecord request) { core_.RememberRequest(std::move(request)); }

  // Once the open batch is on disk, the callbacks of Observe, WhenCommitted and AfterCommit run, in that
  // order.
  // `observer` is called for every batch from now on.
  void Observe(Observer observer) { observers_.push_back(std::move(observer)); }
  // Calls `reader` once. Use this for replies, and for anything else that reveals the state of jobs or nodes.
  void WhenCommitted(Reader reader);
  // Like WhenCommitted, for a reader that takes milliseconds. Only one such reader runs after each batch, so
  // however many wait, they hold other requests up for no longer than one does. For longer work, let a reader
  // do a slice of it and call this again.
  void ReadInTurn(Reader reader);
  // Calls `task` once. Unlike a Reader, `task` may change the engine, which begins the next batch.
  void AfterCommit(net::Task task);

  // The core's state including the open batch, which a crash would undo. Use it only to decide on further
  // inputs, and for readings and estimates, which are never stored.
  [[nodiscard]] const core::State& uncommitted() const { return core_.state(); }
  // The store has only what is committed.
  [[nodiscard]] const store::Store& store() const { return store_; }
  [[nodiscard]] const DiskGuard& disk() const { return disk_; }

 private:
  [[nodiscard]] core::Now Now() const { return {loop_.Now(), loop_.WallMicros()}; }
  void ScheduleFlush();
  void FlushWhenQuiet(int quiet_turns, Millis latest);
  void RunSlowReader(const Committed& committed);
  void Flush();

  net::Executor& loop_;
  store::Store& store_;
  DiskGuard& disk_;
  core::Core core_;
  net::Timer wakeup_;
  // Runs while slow readers pause.
  net::Timer pause_;
  bool is_pausing_ = false;
  std::vector<Observer> observers_;
  std::vector<pb::Record> staged_;
  std::vector<Reader> readers_;
  std::deque<Reader> slow_readers_;
  std::vector<net::Task> after_commit_;
  Millis last_flush_took_{0};
  bool flush_scheduled_ = false;
  bool has_news_ = false;
  // An observer or a reader is running.
  bool is_read_only_ = false;
};

}  // namespace muster::scheduler

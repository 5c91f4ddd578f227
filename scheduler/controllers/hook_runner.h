// Runs the configured hooks for each event, once the event is committed. Every hook has its own thread, so
// that a slow hook delays no other. The store has how far each has got, so the next scheduler delivers what
// this one has not. An event that was being delivered at a crash may therefore come twice.
#pragma once

#include <deque>

#include "scheduler/config/config.h"
#include "scheduler/engine/engine.h"

namespace muster::scheduler {

class HookRunner {
 public:
  // `console_url` is read at each event, so it may be set later.
  HookRunner(net::Executor& loop, Engine& engine, const Config& config, const std::string& console_url);

  // Delivers the events that an earlier scheduler has left.
  Status Resume();

 private:
  struct Lane {
    explicit Lane(net::Executor& loop) : worker(loop) {}

    // The sequence numbers of its events, oldest first.
    std::deque<uint64_t> waiting;
    bool overflows = false;
    net::Worker worker;
  };

  // The name by which hooks select the event, such as "job_failed". Empty if no hook can select it.
  std::string NameOf(const pb::Event& event);
  void Deliver(const Hook& hook, const std::string& name, const pb::Event& event);
  void SaveProgress();

  net::Executor& loop_;
  Engine& engine_;
  const Config& config_;
  const std::string& console_url_;
  std::set<std::string> down_;
  // By the hook's digest.
  std::map<std::string, Lane> lanes_;
  // The newest event that the hooks have been offered.
  uint64_t last_event_;
  pb::HookProgress saved_;
  uint64_t saved_at_event_ = 0;
};

}  // namespace muster::scheduler

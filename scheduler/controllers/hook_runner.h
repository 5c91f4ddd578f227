// Runs the configured hooks for each event, once the event is committed. Every hook has its own thread, so
// that a slow hook delays no other.
#pragma once

#include <atomic>

#include "scheduler/config/config.h"
#include "scheduler/engine/engine.h"

namespace muster::scheduler {

class HookRunner {
 public:
  // `console_url` is read at each event, so it may be set later.
  HookRunner(net::Executor& loop, Engine& engine, const Config& config, const std::string& console_url);

 private:
  struct Lane {
    explicit Lane(net::Executor& loop) : worker(loop) {}

    std::atomic<int> waiting = 0;
    bool overflows = false;
    net::Worker worker;
  };

  // The name by which hooks select the event, such as "job_failed". Empty if no hook can select it.
  std::string NameOf(const pb::Event& event);
  void OnEvent(const pb::EventRecord& record);

  net::Executor& loop_;
  const Engine& engine_;
  const Config& config_;
  const std::string& console_url_;
  std::set<std::string> down_;
  // By the hook's position.
  std::map<size_t, Lane> lanes_;
};

}  // namespace muster::scheduler

// Tracks requests that were sent to many agents at once, until all have answered or the time is up.
#pragma once

#include <map>
#include <memory>

#include "common/net/executor.h"

namespace muster::scheduler {

// Each Round is one such request, identified by a serial number. `Round` must have `awaited`, the set or map
// of nodes that have yet to answer, and `Finish()`, which is called once.
template <typename Round>
class AgentFanout {
 public:
  struct Entry {
    Round round;
    std::unique_ptr<net::Timer> deadline;
  };

  explicit AgentFanout(net::Executor& loop) : loop_(loop) {}

  uint64_t NewSerial() { return ++last_serial_; }

  // Keeps `round` until all of its nodes have answered or `patience` has passed. Never finishes it in this
  // call.
  void Await(uint64_t serial, Round round, Millis patience) {
    auto deadline = std::make_unique<net::Timer>(loop_);
    deadline->Start(round.awaited.empty() ? Millis(0) : patience, [this, serial] { Finish(serial); });
    open_.emplace(serial, Entry{std::move(round), std::move(deadline)});
  }

  // Calls `take` with the round, if the round is still waiting for `node`. Ignores any other answer.
  template <typename Take>
  void OnAnswer(uint64_t serial, const std::string& node, Take take) {
    const auto found = open_.find(serial);
    if (found == open_.end() || !found->second.round.awaited.contains(node)) return;
    Round& round = found->second.round;
    take(round);
    round.awaited.erase(node);
    if (round.awaited.empty()) Finish(serial);
  }

  std::map<uint64_t, Entry>& open() { return open_; }

 private:
  void Finish(uint64_t serial) { open_.extract(serial).mapped().round.Finish(); }

  net::Executor& loop_;
  std::map<uint64_t, Entry> open_;
  // Starts at random, so that a late answer meant for an earlier scheduler process does not match.
  uint64_t last_serial_ = loop_.NewSeed() >> 16;
};

}  // namespace muster::scheduler

// Questions to many agents that await their answers, by serial number.
#pragma once

#include <map>
#include <memory>

#include "common/net/executor.h"

namespace muster::server {

// A Round has `awaited`, which is empty once all have answered, and `Finish()`, which is called once.
template <typename Round>
class AgentFanout {
 public:
  struct Entry {
    Round round;
    std::unique_ptr<net::Timer> deadline;
  };

  explicit AgentFanout(net::Executor& loop) : loop_(loop) {}

  uint64_t NewSerial() { return ++last_serial_; }

  void Await(uint64_t serial, Round round, Millis patience) {
    auto deadline = std::make_unique<net::Timer>(loop_);
    deadline->Start(round.awaited.empty() ? Millis(0) : patience, [this, serial] { Finish(serial); });
    open_.emplace(serial, Entry{std::move(round), std::move(deadline)});
  }

  // Calls `take` with the round, if that awaits this node.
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
  // A late answer to an earlier scheduler must not match.
  uint64_t last_serial_ = loop_.NewSeed() >> 16;
};

}  // namespace muster::server

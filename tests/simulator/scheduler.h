// The real core, in a model of the daemon around it: batches, a disk, connections and crashes.
#pragma once

#include <memory>

#include "scheduler/core/core.h"
#include "tests/simulator/timeline.h"
#include "tests/simulator/truth.h"

namespace muster::sim {

// Like TCP, each direction delivers in order, however late.
struct Connection {
  std::string node;
  uint64_t serial = 0;
  // Which ends still have it open. An end that has closed reads nothing more.
  bool at_scheduler = true;
  bool at_agent = true;
  // To the agent. Null means that the scheduler has closed it.
  std::function<void(const pb::SchedulerMessage*)> send = {};
};

class Scheduler {
 public:
  // Gets the job concerned, unless the scheduler crashes first.
  using Answer = std::function<void(const Result<uint64_t>&)>;

  Scheduler(Timeline& time, Truth& truth, core::Settings settings, bool trace);

  // Null while it is down.
  std::shared_ptr<Connection> Accept(const std::string& node);
  void Receive(const std::shared_ptr<Connection>& connection, const pb::AgentMessage& message);
  void OnClosed(const std::shared_ptr<Connection>& connection);
  void Request(const std::string& key, const core::Input& input, Answer answer);

  // At a random point of one of the next batches: before or after its write, or between its sends.
  void CrashSoon(Millis outage);
  void JumpClock(Millis by) { clock_error_ += by; }

  [[nodiscard]] bool is_up() const { return core_.has_value(); }
  [[nodiscard]] const core::State& state() const { return core_->state(); }
  // Of all that it has stored.
  [[nodiscard]] size_t digest() const { return digest_; }

 private:
  [[nodiscard]] core::Now Now() const;
  void Boot();
  bool CrashesHere();
  void Close(const std::shared_ptr<Connection>& connection);
  void FlushSoon(Millis delay);
  void Flush();
  void Write(const pb::Record& record);

  Timeline& time_;
  Truth& truth_;
  core::Settings settings_;
  bool trace_;
  std::optional<core::Core> core_;
  std::vector<std::shared_ptr<Connection>> open_;
  std::map<std::string, std::shared_ptr<Connection>> current_;
  std::vector<std::function<void()>> answers_;
  std::optional<Millis> coming_outage_;
  Millis flush_at_ = Millis::max();
  Millis clock_error_{};
  uint64_t last_serial_ = 0;
  size_t digest_ = 0;
};

}  // namespace muster::sim

// Long polls: API requests that are held until there is an event or new output, or until they time out.
#pragma once

#include <map>
#include <set>

#include "scheduler/engine/engine.h"

namespace muster::scheduler {

class LongPolls {
 public:
  static constexpr Millis kLongestWait = std::chrono::seconds(60);

  struct Interest {
    // Job ids as users see them, or topics from StepTopic and ExperimentTopic. Empty means all events.
    std::vector<std::string> jobs;
  };
  // Receives the matching events of one batch. The list is empty if a topic woke the poll or the time is up.
  using Wake = std::function<void(std::vector<pb::Event>)>;

  LongPolls(net::Executor& loop, Engine& engine);

  // Calls `wake` once, at the latest after `timeout` or kLongestWait, whichever is shorter.
  void Add(Interest interest, Millis timeout, Wake wake);
  // Wakes the polls for the step's topic, because more of its output has been stored.
  void OnOutput(uint64_t job, uint32_t step);
  // The topic for new output of a step and, for a step other than step 0, for the step's end.
  static std::string StepTopic(uint64_t job, uint32_t step) {
    return std::to_string(job) + "." + std::to_string(step);
  }
  // The topic for an experiment's end.
  static std::string ExperimentTopic(uint64_t id) { return "experiment " + std::to_string(id); }

 private:
  struct Poll {
    Interest interest;
    Wake wake;
    std::unique_ptr<net::Timer> timeout;
  };

  void OnCommit(const core::Effects& effects);
  [[nodiscard]] std::vector<uint64_t> WaitingFor(const std::string& job) const;
  void Finish(uint64_t id, std::vector<pb::Event> events);

  net::Executor& loop_;
  uint64_t last_id_ = 0;
  std::map<uint64_t, Poll> polls_;
  // Pairs of (job or topic, poll id). The empty string stands for all events.
  std::set<std::pair<std::string, uint64_t>> index_;
};

}  // namespace muster::scheduler

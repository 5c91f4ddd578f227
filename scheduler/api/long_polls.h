// Requests that are held until there is news.
#pragma once

#include <map>
#include <set>

#include "scheduler/engine/engine.h"

namespace muster::server {

class LongPolls {
 public:
  static constexpr Millis kLongestWait = std::chrono::seconds(60);

  struct Interest {
    // With none, all events.
    std::vector<std::string> jobs;
  };
  // Gets one batch's events of interest: none if output arrived or the time is up.
  using Wake = std::function<void(std::vector<pb::Event>)>;

  LongPolls(net::Executor& loop, Engine& engine);

  // Calls `wake` once.
  void Add(Interest interest, Millis timeout, Wake wake);
  void OnOutput(uint64_t job, uint32_t step);
  // In place of a job, for the output of one of its steps and, after step 0, for that step's end.
  static std::string StepTopic(uint64_t job, uint32_t step) {
    return std::to_string(job) + "." + std::to_string(step);
  }
  // For an experiment's end.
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
  // Job and waiter. The empty job stands for all.
  std::set<std::pair<std::string, uint64_t>> index_;
};

}  // namespace muster::server

// Passes the questions of `muster doctor` to the agents, and gathers their answers. Nothing is stored.
#pragma once

#include "scheduler/config/config.h"
#include "scheduler/server/agents.h"
#include "scheduler/server/rounds.h"

namespace muster::server {

class Examinations {
 public:
  using Done = std::function<void(Result<pb::ExamineNodesResponse>)>;

  Examinations(net::EventLoop& loop, const Engine& engine, Agents& agents, const Config& config);

  // Unless it returns an error, it calls `done` once: when all have answered, or after ten seconds.
  Status Start(const pb::ExamineNodesRequest& request, Done done);

 private:
  struct Round {
    struct Awaited {
      int position;
      int64_t sent_micros;
    };

    void Finish() { done(std::move(response)); }

    Done done;
    pb::ExamineNodesResponse response = {};
    std::map<std::string, Awaited> awaited = {};
  };

  Status Complete(pb::Exam& exam) const;
  void Take(const std::string& node, pb::ExamResult result);

  const Engine& engine_;
  Agents& agents_;
  const Config& config_;
  Rounds<Round> rounds_;
};

}  // namespace muster::server

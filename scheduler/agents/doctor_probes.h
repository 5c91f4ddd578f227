// Passes the questions of `muster doctor` to the agents, and gathers their answers. Nothing is stored.
#pragma once

#include "scheduler/agents/agent_fanout.h"
#include "scheduler/agents/agents.h"
#include "scheduler/config/config.h"

namespace muster::scheduler {

class DoctorProbes {
 public:
  using Done = std::function<void(Result<pb::ExamineNodesResponse>)>;

  DoctorProbes(net::Executor& loop, const Engine& engine, Agents& agents, const Config& config);

  // Unless this returns an error, it calls `done` once: when all nodes have answered, or after ten seconds.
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

  Status Complete(pb::ProbeOrder& exam) const;
  void Take(const std::string& node, pb::ProbeResult result);

  const Engine& engine_;
  Agents& agents_;
  const Config& config_;
  AgentFanout<Round> rounds_;
};

}  // namespace muster::scheduler

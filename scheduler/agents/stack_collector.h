// Asks a running job's nodes for the stacks of the job's processes, and whether the nodes can reach each
// other.
#pragma once

#include "scheduler/agents/agent_fanout.h"
#include "scheduler/agents/agents.h"
#include "scheduler/diagnosis/gpu_waits.h"

namespace muster::scheduler {

class StackCollector {
 public:
  using Done = std::function<void(Result<pb::Stacks>)>;

  StackCollector(net::Executor& loop, const Engine& engine, Agents& agents);

  // Unless this returns an error, it calls `done` once, within 20 seconds. Concurrent calls for the same
  // attempt share one request to the nodes. kConflict if too many are under way.
  Status Start(const pb::JobRecord& job, Done done);

 private:
  struct Round {
    void Finish();

    const net::Executor& loop;
    std::string attempt_uid;
    std::vector<Done> callers;
    std::set<std::string> awaited = {};
    std::vector<std::string> absent = {};
    std::vector<pb::Stack> stacks = {};
    std::vector<pb::BrokenLink> broken_links = {};
    diagnosis::GpuWaits gpu_waits = {};
  };

  void Take(const std::string& node, pb::Inspection inspection);

  const net::Executor& loop_;
  const Engine& engine_;
  Agents& agents_;
  AgentFanout<Round> rounds_;
};

}  // namespace muster::scheduler

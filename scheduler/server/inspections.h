// Asks a running job's nodes for its stacks, and whether they reach each other.
#pragma once

#include <map>
#include <memory>

#include "scheduler/server/agents.h"

namespace muster::server {

class Inspections {
 public:
  using Done = std::function<void(Result<pb::Stacks>)>;

  Inspections(net::EventLoop& loop, const Engine& engine, Agents& agents);

  // Unless it returns an error, it calls `done` once, within 20 seconds. Callers for one attempt share a
  // round.
  Status Start(const pb::JobRecord& job, Done done);

 private:
  struct Round;

  void Take(const std::string& node, pb::Inspection inspection);
  void Finish(uint64_t serial);

  net::EventLoop& loop_;
  const Engine& engine_;
  Agents& agents_;
  std::map<uint64_t, std::shared_ptr<Round>> rounds_;
  uint64_t last_serial_;
};

}  // namespace muster::server

// Passes the questions of `muster doctor` to the agents, and gathers their answers. Nothing is stored.
#pragma once

#include <map>
#include <memory>

#include "scheduler/config/config.h"
#include "scheduler/server/agents.h"

namespace muster::server {

class Examinations {
 public:
  using Done = std::function<void(Result<pb::ExamineNodesResponse>)>;

  Examinations(net::EventLoop& loop, const Engine& engine, Agents& agents, const Config& config);

  // Unless it returns an error, it calls `done` once: when all have answered, or after ten seconds.
  Status Start(const pb::ExamineNodesRequest& request, Done done);

 private:
  struct Round;

  Status Complete(pb::Exam& exam) const;
  void Take(const std::string& node, pb::ExamResult result);
  void Finish(uint64_t serial);

  net::EventLoop& loop_;
  const Engine& engine_;
  Agents& agents_;
  const Config& config_;
  std::map<uint64_t, std::shared_ptr<Round>> rounds_;
  uint64_t last_serial_;
};

}  // namespace muster::server

// Offers PMIx and PMI-1 to the tasks of a step. Most steps are no MPI programs, so the supervisor only
// listens, and starts the server of nodeagent/pmi when the first connection arrives.
#pragma once

#include <poll.h>

#include <span>

#include "nodeagent/supervisor/step_context.h"

namespace muster::supervisor {

class PmiLink {
 public:
  // Starts to listen. The server gets `mark`, an assignment, as a variable, so that it is killed with the
  // step.
  Status Open(const StepContext& context, const pb::Start& start, bool in_container, const std::string& mark);
  // Adds the variables that lead the MPI library of task `rank` here. Does nothing before Open.
  void AddVariables(uint32_t rank, Environment& environment) const;
  // As in StepStatus.pmi_port.
  [[nodiscard]] uint32_t peers_port() const { return peers_port_; }

  void Watch(std::vector<pollfd>& watched) const;
  // Handles the result of the poll that Watch prepared. An error means that the MPI program cannot go on.
  Status OnPoll(std::span<const pollfd> watched);
  // Call it when all tasks have exited. An error means that ranks on other replicas would wait for ever.
  [[nodiscard]] Status OnLastExit() const;

 private:
  Status StartServer();

  const StepContext* context_ = nullptr;
  pb::PmiPlan plan_;
  std::string mark_;
  std::string node_;
  // These two listen until the server has taken them over.
  Fd ranks_;
  Fd peers_;
  uint32_t ranks_port_ = 0;
  uint32_t peers_port_ = 0;
  Fd errors_;
  Fd unfinished_;
};

}  // namespace muster::supervisor

// The supervisor's end of control.sock: takes the agent's orders, and sends it notifications. No call blocks,
// and all of them work while no agent is connected.
#pragma once

#include <poll.h>

#include <string>
#include <vector>

#include "common/os/files.h"
#include "proto/supervisor.pb.h"

namespace muster::supervisor {

class ControlSocket {
 public:
  explicit ControlSocket(Fd listener);

  void Watch(std::vector<pollfd>& watched) const;
  // Returns the orders that have arrived. Also accepts a new agent's connection in place of the old one.
  std::vector<pb::SupervisorOrder> TakeOrders();
  // Sends one of the notifications of replica_dir.h. One that cannot be sent now is sent later,
  // with its repeats merged into one.
  void Notify(char notification);
  [[nodiscard]] bool has_agent() const { return agent_.valid(); }

 private:
  void Receive(std::vector<pb::SupervisorOrder>& orders);
  void Flush();

  Fd listener_;
  Fd agent_;
  std::string unsent_;
};

}  // namespace muster::supervisor

// The supervisor's end of control.sock. It never blocks, and it works on with no agent there.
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
  // Also takes a new agent's connection in place of the old.
  std::vector<pb::SupervisorOrder> TakeOrders();
  // A bell that cannot be sent now is sent later, once.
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

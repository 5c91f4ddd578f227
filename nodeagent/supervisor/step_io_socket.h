// The supervisor's end of tap.sock, the socket for step I/O. Each connection brings one StepIoOrder, and
// stays open until the order has an answer or the agent hangs up.
#pragma once

#include <poll.h>

#include <functional>
#include <optional>
#include <vector>

#include "common/os/files.h"
#include "proto/supervisor.pb.h"

namespace muster::supervisor {

class StepIoSocket {
 public:
  // Returns nullopt to hold the order, which the next Serve then offers again.
  using Answer = std::function<std::optional<pb::ExchangeResult>(const pb::StepIoOrder&)>;

  // Does nothing if the socket is listening already.
  Status Listen(const std::string& path);
  void Watch(std::vector<pollfd>& watched) const;
  void Serve(const Answer& answer);

 private:
  struct Caller {
    Fd fd;
    std::optional<pb::StepIoOrder> order = {};
  };

  // Returns whether the connection is finished and can be closed.
  static bool Serve(Caller& caller, const Answer& answer);

  Fd listener_;
  std::vector<Caller> callers_;
};

}  // namespace muster::supervisor

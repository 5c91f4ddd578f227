#pragma once

#include <poll.h>

#include <functional>
#include <optional>
#include <vector>

#include "common/os/files.h"
#include "proto/supervisor.pb.h"

namespace muster::supervisor {

// The supervisor's end of tap.sock. It holds each order until it has an answer, or the agent hangs up.
class StepIoSocket {
 public:
  using Answer = std::function<std::optional<pb::ExchangeResult>(const pb::StepIoOrder&)>;

  // Does nothing if it listens already.
  Status Listen(const std::string& path);
  void Watch(std::vector<pollfd>& watched) const;
  void Serve(const Answer& answer);

 private:
  struct Caller {
    Fd fd;
    std::optional<pb::StepIoOrder> order = {};
  };

  // Whether it is done with.
  static bool Serve(Caller& caller, const Answer& answer);

  Fd listener_;
  std::vector<Caller> callers_;
};

}  // namespace muster::supervisor

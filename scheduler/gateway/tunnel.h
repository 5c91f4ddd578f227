// A TCP connection to a port of a job, which a step carries as it does for `muster forward`.
#pragma once

#include "scheduler/api/port_api.h"
#include "scheduler/api/step_api.h"

namespace muster::scheduler {

// One Send and one Receive may be under way at a time. The callbacks must keep the tunnel alive.
class Tunnel {
 public:
  using Done = std::function<void(const Status&)>;
  using Received = std::function<void(std::string)>;

  Tunnel(StepServices& steps, Caller caller) : call_{steps, std::move(caller)} {}

  void Connect(const JobPort& port, uint32_t number, const Done& done);
  // `bytes` are at most kMaxExchangeBytes.
  void Send(std::string bytes, const Done& done);
  // `received` gets no bytes at the end.
  void Receive(const Received& received);
  // Stops the step, which ends what is under way.
  void Close();

 private:
  void Exchange(const pb::Exchange& exchange, const Reply<pb::ExchangeResult>& reply);

  StepCall call_;
  pb::StepRef step_;
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
  bool is_closed_ = false;
};

}  // namespace muster::scheduler

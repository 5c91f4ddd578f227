// A TCP connection to a port of a job, which a step carries as it does for `muster forward`.
#pragma once

#include "common/net/relay_port.h"
#include "scheduler/api/port_api.h"
#include "scheduler/api/step_api.h"

namespace muster::scheduler {

class Tunnel : public net::RelayStream {
 public:
  Tunnel(StepServices& steps, Caller caller, JobPort port)
      : call_{steps, std::move(caller)}, port_(std::move(port)) {}

  void Connect(uint32_t number, const Done& done) override;
  void Send(std::string bytes, const Done& done) override;
  void Receive(const Received& received) override;
  void Close() override;

 private:
  void Exchange(const pb::Exchange& exchange, const Reply<pb::ExchangeResult>& reply);

  StepCall call_;
  JobPort port_;
  pb::StepRef step_;
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
  bool is_closed_ = false;
};

}  // namespace muster::scheduler

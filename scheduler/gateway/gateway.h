// Serves jobs' ports to their owners' browsers. Each opened port gets a TLS port of the scheduler to itself,
// so that a job's pages share an origin neither with the console nor with another job. Use it on the event
// loop.
#pragma once

#include <map>
#include <memory>

#include "common/net/relay_port.h"
#include "scheduler/api/port_api.h"
#include "scheduler/api/step_api.h"

namespace muster::scheduler {

class Gateway {
 public:
  // How many ports after the scheduler's own are used. Beyond either limit, the one longest unused is closed.
  static constexpr uint16_t kMaxPorts = 64;
  static constexpr size_t kMaxPortsPerUser = 8;

  Gateway(net::EventLoop& loop, net::TlsContext tls, net::HostPort own, Access& access, StepServices& steps)
      : loop_(loop), tls_(std::move(tls)), own_(std::move(own)), access_(access), steps_(steps) {}

  // The caller's rights have been checked.
  Result<pb::OpenedPort> Open(const Caller& caller, const JobPort& port);

 private:
  struct Listener {
    JobPort port;
    Caller caller;
    std::unique_ptr<net::RelayPort> relay;
  };

  void MakeRoom(const std::string& user);
  // Gives the key in `listeners_`.
  Result<uint16_t> Listen(const Caller& caller, const JobPort& port);

  net::EventLoop& loop_;
  const net::TlsContext tls_;
  const net::HostPort own_;
  Access& access_;
  StepServices& steps_;
  std::map<uint16_t, Listener> listeners_;
  // Ports are taken in turn, so that an origin goes to another job as seldom as can be.
  uint32_t turn_ = 0;
};

}  // namespace muster::scheduler

// Runs the node's checks for `muster doctor`, on other threads than the agent's event loop.
#pragma once

#include "common/net/event_loop.h"
#include "nodeagent/config/config.h"
#include "proto/doctor.pb.h"

namespace muster::agent {

class DoctorProbe {
 public:
  //  `send` gets each result, on the event loop's thread. The probe must
  // live until the process ends.
  DoctorProbe(net::EventLoop& loop, const Config& config, std::function<void(pb::ProbeResult)> send);

  // If `exam` has targets, tries to connect to them. Otherwise checks this host, and opens ports for other
  // nodes to connect to.
  void Examine(const pb::ProbeOrder& exam, const NodeResources& resources);

 private:
  struct OpenPort {
    Port port;
    Fd listener;
  };

  Status OpenPorts(const std::string& address);

  net::EventLoop& loop_;
  const Config& config_;

  std::function<void(pb::ProbeResult)> send_;
  std::vector<OpenPort> open_;
  net::Timer closing_;
  int under_way_ = 0;
};

}  // namespace muster::agent

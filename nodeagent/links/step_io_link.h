// Relays steps' stdin, window sizes and raw streams between the scheduler and supervisors, over a connection
// of its own.
#pragma once

#include <map>
#include <memory>

#include "nodeagent/launch/replicas.h"
#include "nodeagent/links/link.h"
#include "proto/agent.pb.h"

namespace muster::agent {

class StepIoLink {
 public:
  StepIoLink(net::EventLoop& loop, Link::Route route, Replicas& replicas);

  Link& link() { return link_; }

 private:
  // A request that a supervisor has yet to answer.
  struct Call {
    uint64_t serial;
    Fd socket;
    std::unique_ptr<net::FdWatch> watch = {};
    std::unique_ptr<net::Timer> deadline = {};
  };

  void OnRequest(std::string_view bytes);
  Result<Fd> Deliver(pb::StepIoRequest& request);
  // Replies to the scheduler with the supervisor's answer, or without a result if there is none.
  void Finish(uint64_t call);

  net::EventLoop& loop_;
  Replicas& replicas_;
  Link link_;
  std::map<uint64_t, Call> calls_;
  uint64_t last_call_ = 0;
};

}  // namespace muster::agent

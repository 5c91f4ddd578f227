// From HTTP to the API's methods and the agents' connections, and back.
#pragma once

#include "scheduler/server/agents.h"
#include "scheduler/server/api.h"
#include "scheduler/server/log_intake.h"

namespace muster::server {

class Router : public net::HttpHandler {
 public:
  Router(Services& services, Agents& agents, LogIntake& log_intake)
      : services_(services), agents_(agents), log_intake_(log_intake) {}

  Status Admit(const net::Peer& peer, const net::HttpRequest& head) override;
  void Handle(const net::Peer& peer, net::HttpRequest request, net::Respond respond) override;
  void Connect(const net::Peer& peer, const net::HttpRequest& head,
               std::shared_ptr<net::Channel> channel) override;
  net::HttpResponse Refusal(const net::HttpRequest& head, const Error& error) override;

 private:
  Services& services_;
  Agents& agents_;
  LogIntake& log_intake_;
};

}  // namespace muster::server

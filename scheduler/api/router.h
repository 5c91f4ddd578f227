// Routes HTTP requests to the API's methods, after checking the caller's rights, and hands the agents'
// connections to the parts that serve them.
#pragma once

#include "scheduler/agents/agents.h"
#include "scheduler/agents/log_intake.h"
#include "scheduler/api/bodies.h"
#include "scheduler/api/services.h"

namespace muster::scheduler {

inline constexpr std::string_view kControlTarget = "/agent/control";

// Refuses a request from a page of another site, which cannot forge the Origin header that browsers send.
Status CheckOrigin(const net::HttpRequest& head, const std::string& console_url);

class Router : public net::HttpHandler {
 public:
  // The parts that take an agent's four connections.
  struct AgentEndpoints {
    Agents& control;
    LogIntake& logs;
    UnsentFiles& files;
    StepIoLinks& step_io;
  };

  Router(ApiServices& services, AgentEndpoints agents)
      : services_(services),
        accounts_(std::get<AccountServices>(services)),
        agents_(agents),
        bodies_(accounts_.loop) {}

  Status Admit(const net::Peer& peer, const net::HttpRequest& head) override;
  void Handle(const net::Peer& peer, net::HttpRequest request, net::Respond respond) override;
  void Connect(const net::Peer& peer, const net::HttpRequest& head,
               std::shared_ptr<net::Channel> channel) override;
  net::HttpResponse Refusal(const net::HttpRequest& head, const Error& error) override;

 private:
  ApiServices& services_;
  AccountServices& accounts_;
  AgentEndpoints agents_;
  Bodies bodies_;
};

}  // namespace muster::scheduler

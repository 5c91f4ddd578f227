// Carries the scheduler's orders to the replicas, and their state back. It keeps nothing that a restart
// could lose: the replicas' directories have it all.
#pragma once

#include <set>

#include "nodeagent/examiner.h"
#include "nodeagent/identity.h"
#include "nodeagent/keeper.h"
#include "nodeagent/launch/replicas.h"
#include "nodeagent/log_shipper.h"
#include "nodeagent/submit_socket.h"
#include "nodeagent/taps.h"
#include "nodeagent/watch/health_check.h"
#include "nodeagent/watch/watcher.h"

namespace muster::agent {

class Agent {
 public:
  struct Setup {
    Config config;
    Identity identity;
    std::shared_ptr<const Driver> driver;
    Replicas::Site site;
    Link::Route route;
    // Called whenever the scheduler accepts the agent.
    net::Task on_ready;
    // What the node's name resolves to.
    std::vector<std::string> named_addresses = {};
  };

  Agent(net::EventLoop& loop, Setup setup);

  // The agent must live until the process ends.
  Status Start();

 private:
  std::array<Link*, 3> SideLinks() { return {&shipper_.link(), &keeper_.link(), &taps_.link()}; }
  void SayHello();
  void OnMessage(std::string_view bytes);
  void OnWelcome(const pb::SchedulerMessage& message);
  void OnTrouble(const Error& error);
  void Beat(Millis interval);
  void SendHeartbeat();
  void RenewLater();
  void OnRenewal(const Result<std::string>& certificate);
  void Obey(const pb::SchedulerMessage& message);
  // Null, and reported as gone, if the node does not have it.
  Replica* Require(const pb::ReplicaId& id);
  void OnStatus(const Replica& replica);
  void OnLogsStored(const std::string& key);
  [[nodiscard]] pb::ReplicaReport ReportOf(const Replica& replica) const;
  void Send(pb::AgentMessage message);

  net::EventLoop& loop_;
  Setup setup_;
  GpuMonitor gpus_;
  Replicas replicas_;
  Keeper keeper_;
  Taps taps_;
  Examiner examiner_;
  Watcher watcher_;
  HealthCheck health_;
  SubmitSocket submit_socket_;
  LogShipper shipper_;
  Link control_;
  net::Timer heartbeat_;
  net::Timer renewal_;
  Millis timeout_ = std::chrono::seconds(30);
  // The scheduler is done with these, but not yet with their logs.
  std::set<std::string> forgotten_;
  // So that one outage is logged once.
  std::string last_trouble_;
  std::string last_renewal_error_;
};

}  // namespace muster::agent

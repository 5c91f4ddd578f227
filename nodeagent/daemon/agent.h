// Carries the scheduler's orders to the replicas, and their state back. It keeps nothing that a restart
// could lose: the replicas' directories have it all.
#pragma once

#include <set>

#include "nodeagent/doctor/doctor_probe.h"
#include "nodeagent/enrol/identity.h"
#include "nodeagent/launch/replicas.h"
#include "nodeagent/links/log_shipper.h"
#include "nodeagent/links/step_io_link.h"
#include "nodeagent/links/submit_socket.h"
#include "nodeagent/links/unsent_files.h"
#include "nodeagent/watch/health_check.h"
#include "nodeagent/watch/watcher.h"

namespace muster::agent {

class Agent {
 public:
  struct Setup {
    Config config;
    Identity identity;
    std::shared_ptr<const Driver> driver;
    Replicas::NodeContext node_context;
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
  std::array<Link*, 3> SideLinks() { return {&shipper_.link(), &unsent_files_.link(), &step_io_.link()}; }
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
  UnsentFiles unsent_files_;
  StepIoLink step_io_;
  DoctorProbe doctor_probe_;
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

// The node agent: carries the scheduler's orders to the replicas, and reports their state back. A restart of
// the agent loses nothing, because the replicas' directories hold all state. Runs on the event loop's thread.
#pragma once

#include <set>

#include "nodeagent/daemon/node_gpus.h"
#include "nodeagent/doctor/doctor_probe.h"
#include "nodeagent/enrol/identity.h"
#include "nodeagent/launch/replicas.h"
#include "nodeagent/links/leader_watch.h"
#include "nodeagent/links/log_shipper.h"
#include "nodeagent/links/step_io_link.h"
#include "nodeagent/links/submit_socket.h"
#include "nodeagent/links/unsent_files.h"
#include "nodeagent/peers/blob_keeper.h"
#include "nodeagent/peers/prefetches.h"
#include "nodeagent/upkeep/rebooter.h"
#include "nodeagent/watch/disk_watch.h"
#include "nodeagent/watch/health_check.h"
#include "nodeagent/watch/peer_watch.h"
#include "nodeagent/watch/shm_watch.h"
#include "nodeagent/watch/survivor_watch.h"
#include "nodeagent/watch/watcher.h"

namespace muster::agent {

class Agent {
 public:
  struct Setup {
    Config config;
    Identity identity;

    Replicas::NodeContext node_context;
    Link::Route route;
    // Called whenever the scheduler accepts the agent.
    net::Task on_ready;
    // The addresses that the node's name resolves to.
    std::vector<std::string> named_addresses = {};
  };

  Agent(net::EventLoop& loop, Setup setup);

  // Adopts the replicas that an earlier agent left, and starts to connect to the scheduler. The Agent must
  // then live until the process ends.
  Status Start();

 private:
  // The connections other than the control connection: for logs, unsent files and step I/O.
  std::array<Link*, 3> SideLinks() { return {&shipper_.link(), &unsent_files_.link(), &step_io_.link()}; }
  // The address at which peers reach this node. The control connection must be open.
  [[nodiscard]] std::string OwnAddress() const;
  void SayHello();
  void OnMessage(std::string_view bytes);
  void OnWelcome(const pb::SchedulerMessage& message);
  void OnNewLeader(Link& link);
  // Has the replicas, and whatever else calls the API from this node, use the scheduler that has welcomed it.
  void PointAtScheduler(uint64_t epoch);
  void OnTrouble(const Error& error);
  void Beat(Millis interval);
  void SendHeartbeat();
  void SendPeerReport();
  void AskForLease();
  // Why the node can take no work, and who has filled its disk. Empty if it can.
  [[nodiscard]] std::string Trouble() const;
  void Notify(const std::string& notice);
  void OnRebootResult(const pb::RebootResult& result);
  void RenewLater();
  void OnRenewal(const Result<std::string>& certificate);
  void Obey(const pb::SchedulerMessage& message);
  void ObeyBlobOrder(const pb::BlobOrder& order);
  void Recall(const pb::RecallJob& order);
  // Finds a replica. If the node does not have it, reports it as GONE and returns null.
  Replica* Require(const pb::ReplicaId& id);
  void OnStatus(const Replica& replica);
  // If the replica has just failed on real GPUs, finds out whether that is because CUDA does not start.
  void RecheckGpus(const Replica& replica);
  void OnLogsStored(const std::string& key);
  [[nodiscard]] pb::ReplicaReport ReportOf(const Replica& replica) const;
  void Send(pb::AgentMessage message);

  net::EventLoop& loop_;
  Setup setup_;
  NodeGpus gpus_;
  Replicas replicas_;
  BlobKeeper blobs_;
  Prefetches prefetches_;
  UnsentFiles unsent_files_;
  StepIoLink step_io_;
  DoctorProbe doctor_probe_;
  Watcher watcher_;
  HealthCheck health_;
  DiskWatch disk_watch_;
  ShmWatch shm_watch_;
  SurvivorWatch survivor_watch_;
  PeerWatch peer_watch_;
  Rebooter rebooter_;
  SubmitSocket submit_socket_;
  LogShipper shipper_;
  Link control_;
  LeaderWatch leader_watch_;
  net::Timer heartbeat_;
  net::Timer renewal_;
  Millis timeout_ = std::chrono::seconds(30);
  // The keys of replicas that the scheduler has ordered to be forgotten, but whose logs are still being sent.
  std::set<std::string> forgotten_;
  // The keys of failed replicas whose GPUs have been checked again, and whether that check has ended.
  std::map<std::string, bool> rechecked_;
  // The errors that have been logged, so that one outage is logged once.
  std::set<std::string> troubles_;
  std::string last_renewal_error_;
  // For the next heartbeat.
  std::vector<std::string> notices_;
};

}  // namespace muster::agent

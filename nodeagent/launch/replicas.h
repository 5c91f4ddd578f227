// All of a node's replicas: admits new ones, assigns their CPUs and ports, and deletes those that have ended.
// Use it on the event loop's thread.
#pragma once

#include <map>

#include "nodeagent/gpus/monitor.h"
#include "nodeagent/inventory/inventory.h"
#include "nodeagent/launch/replica.h"

namespace muster::agent {

// The key of a replica in Replicas.
using supervisor::KeyOf;

class Replicas {
 public:
  struct NodeContext {
    // Holds one directory for each replica.
    std::string dir;
    std::string cache_dir;
    uint64_t cache_limit_mib;
    std::string blob_socket;
    std::string programs_dir;
    std::string scheduler;
    std::string boot_id;
    // The account that the agent runs as. Unless that is root, the agent runs only this user's jobs.
    Account account;
    bool allow_root;
    PortRange ports;
    uint64_t disk_reserve_mib;
    pb::CgroupRoot cgroups;
    NodeResources resources;

    pb::SiteSettings site;
  };

  Replicas(net::EventLoop& loop, NodeContext node_context, GpuMonitor& gpus, Replica::Listener listener);

  // For the replicas that are prepared from now on.
  void SetScheduler(std::string address) { node_context_.scheduler = std::move(address); }
  void SetResources(NodeResources resources) { node_context_.resources = std::move(resources); }
  [[nodiscard]] const NodeResources& resources() const { return node_context_.resources; }

  // Takes over the replicas that an earlier agent left, and deletes directories that hold no replica.
  Status Adopt();
  // Creates a replica. The outcome is reported through the listener, also if the replica exists already.
  void Prepare(const pb::Prepare& prepare);
  // Creates a spare, or tells it of newer saves. The outcome is reported through the listener.
  void PrepareSpare(const pb::Prepare& prepare);
  // As in Parking.
  void Unpark(std::optional<uint64_t> job) { parking_.Unpark(job); }
  // Deletes a replica, which must exist and have ended. Its directory is removed in the background.
  void Remove(const std::string& key);

  // Why the node can take no new replica, such as a full disk. Empty if it can.
  [[nodiscard]] std::string Trouble() const;
  [[nodiscard]] GpuMonitor::Holders GpuHolders() const;
  // Null if there is none.
  Replica* Find(const std::string& key);
  [[nodiscard]] const std::map<std::string, std::unique_ptr<Replica>>& all() const { return replicas_; }

 private:
  [[nodiscard]] pb::SupervisorPlan MakePlan(const pb::Prepare& prepare) const;
  void Confine(pb::SupervisorPlan& plan) const;
  [[nodiscard]] Status CheckUser(const std::string& user) const;
  [[nodiscard]] Status CheckGpus(const pb::Placement& placement) const;
  void ProbeRendezvous(const pb::LinkTarget& target, const std::string& key, const net::Task& then);
  void TrimCachesSoon();
  Status ReservePorts(pb::SupervisorPlan& plan, std::vector<Port>& ports);
  Replica& Add(const pb::SupervisorPlan& plan, const std::string& dir);
  void Create(pb::SupervisorPlan& plan, std::vector<Port>& ports);
  Status PlanGpus(pb::SupervisorPlan& plan);
  // Deletes a directory in the background. `vanished` has the plan of a supervisor that may not have tidied
  // up.
  void Sweep(const supervisor::ReplicaDir& dir, const cgroups::ReplicaCgroups& cgroups,
             const pb::SupervisorPlan* vanished);
  void OnPlaceGone(const Parking::Place& place);

  net::EventLoop& loop_;
  NodeContext node_context_;
  GpuMonitor& gpus_;
  Replica::Listener listener_;
  net::Timer trim_;
  bool trim_due_ = false;
  Millis next_trim_{};
  Ports ports_;
  supervisor::ForkServer fork_server_;
  std::map<std::string, std::unique_ptr<Replica>> replicas_;
  Parking parking_;
  net::Worker worker_{loop_};
  // Deletes directories. That can take long, and must not hold up `worker_`, which kills orphaned processes.
  net::Worker sweeper_{loop_};
};

}  // namespace muster::agent

// All of a node's replicas.
#pragma once

#include <map>

#include "nodeagent/launch/replica.h"

namespace muster::agent {

// It names the replica's directory.
std::string KeyOf(const pb::ReplicaId& id);

class Replicas {
 public:
  struct Site {
    std::string dir;
    std::string cache_dir;
    std::string supervisor_program;
    std::string boot_id;
    // Whom the agent runs as, and the only user whose jobs it runs.
    Account account;
    PortRange ports;
    uint64_t disk_reserve_mib;
  };

  Replicas(net::EventLoop& loop, Site site, Replica::Listener listener);

  // Takes up the replicas that an earlier agent left.
  Status Adopt();
  // The outcome comes through the listener, also if the replica exists already.
  void Prepare(const pb::Prepare& prepare);
  // Deletes one that has ended.
  void Remove(const std::string& key);

  // Why it can take no new replica, or empty.
  [[nodiscard]] std::string Trouble() const;
  // Null if there is none.
  Replica* Find(const std::string& key);
  [[nodiscard]] const std::map<std::string, std::unique_ptr<Replica>>& all() const { return replicas_; }

 private:
  [[nodiscard]] pb::SupervisorPlan MakePlan(const pb::Prepare& prepare) const;
  Status ReservePorts(pb::SupervisorPlan& plan, std::vector<Port>& ports);
  Replica& Add(const pb::SupervisorPlan& plan);
  void Delete(const supervisor::ReplicaDir& dir);

  net::EventLoop& loop_;
  Site site_;
  Replica::Listener listener_;
  Ports ports_;
  std::map<std::string, std::unique_ptr<Replica>> replicas_;
  net::Worker worker_;
};

}  // namespace muster::agent

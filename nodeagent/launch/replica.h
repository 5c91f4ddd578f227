// The agent's view of one replica and its supervisor.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>

#include "common/net/event_loop.h"
#include "common/os/process.h"
#include "nodeagent/cgroups/cgroup.h"
#include "nodeagent/contract/fork_server.h"
#include "nodeagent/contract/replica_dir.h"
#include "nodeagent/launch/ports.h"
#include "proto/agent.pb.h"

namespace muster::agent {

class Replica {
 public:
  // Neither may destroy the replica.
  struct Listener {
    std::function<void(Replica&)> on_status;
    std::function<void(Replica&)> on_output;
  };

  // `worker` is for what may block.
  Replica(net::EventLoop& loop, net::Worker& worker, const Listener& listener, supervisor::ReplicaDir dir,
          const pb::SupervisorPlan& plan);

  // Starts a supervisor, which prepares the replica. Until then, a Stop ends it at once.
  Status Create(supervisor::ForkServer& fork_server, const pb::SupervisorPlan& plan,
                const std::vector<Port>& ports);
  // Takes up what an earlier agent left. False if nothing of it ran or will run.
  bool Adopt(const std::string& boot_id);
  // Ends a replica for which the node could not start a supervisor.
  void Fail(const Error& error, const std::string& unreachable = "");

  void Start(const pb::Start& start);
  void Stop(const pb::Stop& stop);
  void Signal(const pb::Signal& signal);
  void SetSteps(const pb::Steps& steps);

  // It does not know whether the logs are stored.
  [[nodiscard]] const pb::ReplicaReport& report() const { return report_; }
  [[nodiscard]] const supervisor::ReplicaDir& dir() const { return dir_; }
  [[nodiscard]] bool has_ended() const { return report_.status().phase() >= pb::ReplicaStatus::ENDED; }
  [[nodiscard]] const std::string& user() const { return user_; }
  [[nodiscard]] const std::vector<uint32_t>& cpus() const { return cpus_; }
  [[nodiscard]] const cgroups::ReplicaCgroups& cgroups() const { return cgroups_; }
  // It has ended with files that the scheduler should have, and does not.
  [[nodiscard]] bool has_unsaved_files() const {
    return (files_travel_ || report_.status().saves()) && has_ended() &&
           !report_.status().processes().empty() && !report_.status().files_saved();
  }

 private:
  Status Connect();
  void Disconnect();
  void Order(const pb::SupervisorOrder& order);
  void OnNotifications();
  // Whether it has changed.
  bool ReadStatus();
  void OnSupervisorDead();
  void KillOrphans(Millis pause);

  net::EventLoop& loop_;
  net::Worker& worker_;
  net::Timer orphan_check_;
  const Listener& listener_;
  supervisor::ReplicaDir dir_;
  pb::ReplicaReport report_;
  std::string user_;
  std::vector<uint32_t> cpus_;
  cgroups::ReplicaCgroups cgroups_;
  bool files_travel_;
  bool has_stager_;
  bool created_ = false;
  // Only while it prepares.
  std::optional<ProcessHandle> supervisor_;
  // Of its processes, if this agent saw the supervisor die.
  std::set<pid_t> sessions_;
  Fd control_;
  std::unique_ptr<net::FdWatch> watch_;
};

}  // namespace muster::agent

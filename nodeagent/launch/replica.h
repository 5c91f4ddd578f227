// The agent's handle on one replica: starts its supervisor, passes orders on, and follows its status. Use it
// on the event loop's thread.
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
#include "nodeagent/launch/parking.h"
#include "nodeagent/launch/ports.h"
#include "proto/agent.pb.h"

namespace muster::agent {

// Creates the place's directory, and starts its supervisor. Sets `control` and `supervisor`.
Status StartSupervisor(supervisor::ForkServer& fork_server, const std::vector<Port>& ports,
                       Parking::Place& place);

class Replica {
 public:
  // Called when the replica's status has changed, its output has grown, or it needs a lease from the
  // scheduler. No callback may destroy the replica.
  struct Listener {
    std::function<void(Replica&)> on_status;
    std::function<void(Replica&)> on_output;
    std::function<void()> on_lease_wanted = [] {};
    // For Replicas: a spare has been prepared, or could not be.
    std::function<void(const pb::SpareReport&)> on_spare = [](const pb::SpareReport&) {};
  };

  // `worker` runs the work that may block.
  Replica(net::EventLoop& loop, net::Worker& worker, const Listener& listener, supervisor::ReplicaDir dir,
          const pb::SupervisorPlan& plan);

  // Creates the replica's directory and starts a supervisor, which prepares the replica. Before Create, a
  // Stop ends the replica at once.
  Status Create(supervisor::ForkServer& fork_server, const pb::SupervisorPlan& plan,
                const std::vector<Port>& ports);
  // In place of Create: has a parked supervisor prepare the replica, in its own directory. The caller must
  // have given up its claims on the ports.
  Status Succeed(Parking::Place place, pb::SupervisorPlan plan);
  // If the replica has just been parked, moves its records aside and returns its place.
  std::optional<Parking::Place> LeavePlace();
  // In place of Create: takes over a replica that an earlier agent left. Returns false if the replica never
  // started and its supervisor is gone, so that it can be deleted.
  bool Adopt(const std::string& boot_id);
  // Ends a replica for which no supervisor could be started. The node is blamed unless the error is kDenied.
  // `unreachable` names the rendezvous node if that could not be reached.
  void Fail(const Error& error, const std::string& unreachable = "");

  void Start(const pb::Start& start);
  void Stop(const pb::Stop& stop);
  void Signal(const pb::Signal& signal);
  void SetSteps(const pb::Steps& steps);
  void SetTimeLimit(const pb::TimeLimit& limit);
  // Stops the replica for its node's sake. `why` completes "was stopped:".
  void Halt(pb::Reason::Value reason, const std::string& why);
  void TellWhetherGpusWait(bool gpus_wait);
  // Passes the scheduler's lease on, if the replica has asked for one.
  void GrantLease(int64_t from_ms);
  // Tells the replica's processes where the scheduler is now, if that or the epoch has changed.
  void FollowScheduler(const std::string& address, uint64_t epoch);
  // Lacks the report.
  [[nodiscard]] pb::RecalledJob Recall() const;

  // Lacks the fields about logs and unsent files, which the Agent fills in.
  [[nodiscard]] const pb::ReplicaReport& report() const { return report_; }
  [[nodiscard]] const supervisor::ReplicaDir& dir() const { return dir_; }
  [[nodiscard]] bool has_ended() const { return report_.status().phase() >= pb::ReplicaStatus::ENDED; }
  [[nodiscard]] bool was_created() const { return created_; }
  [[nodiscard]] bool has_memory_limit() const { return has_memory_limit_; }
  [[nodiscard]] bool has_data() const { return has_data_; }
  [[nodiscard]] const std::string& user() const { return user_; }
  [[nodiscard]] const std::vector<uint32_t>& cpus() const { return cpus_; }
  // As in its Start.
  [[nodiscard]] const std::vector<pb::LinkTarget>& watched() const { return watched_; }
  [[nodiscard]] const cgroups::ReplicaCgroups& cgroups() const { return cgroups_; }
  // Whether the replica has ended with files that it failed to save to the scheduler.
  [[nodiscard]] bool has_unsaved_files() const {
    return (files_travel_ || report_.status().saves()) && has_ended() &&
           !report_.status().processes().empty() && !report_.status().files_saved();
  }

 private:
  Status Connect();
  void Attach(Fd control);
  void MoveTo(supervisor::ReplicaDir dir, const pb::Confinement& confinement);
  void Disconnect();
  void Order(const pb::SupervisorOrder& order);
  void OnNotifications();
  // Rereads the status file. Returns whether the status has changed.
  bool ReadStatus();
  void OnSupervisorDead();
  void KillOrphans(Millis pause);

  net::EventLoop& loop_;
  net::Worker& worker_;
  net::Timer orphan_check_;
  net::Timer stop_check_;
  const Listener& listener_;
  supervisor::ReplicaDir dir_;
  pb::ReplicaReport report_;
  std::string user_;
  // What the replica knows of the scheduler, as in its SchedulerFile.
  std::string scheduler_;
  std::vector<uint32_t> cpus_;
  std::vector<pb::LinkTarget> watched_;
  cgroups::ReplicaCgroups cgroups_;
  bool files_travel_;
  // Processes other than the supervisor may run before the start.
  bool has_helpers_;
  bool has_memory_limit_;
  bool has_data_;
  bool created_ = false;
  bool wants_lease_ = false;
  // Set only until the supervisor's first status. Until then, Stop kills the supervisor.
  std::optional<ProcessHandle> supervisor_;
  // The sessions of the replica's processes, if this agent saw the supervisor die.
  std::set<pid_t> sessions_;
  Fd control_;
  std::unique_ptr<net::FdWatch> watch_;
};

}  // namespace muster::agent

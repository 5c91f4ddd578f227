// A model of a host: its link, its agent, and its replicas' supervisors and processes.
#pragma once

#include "tests/simulator/scheduler.h"

namespace muster::sim {

class Node {
 public:
  static constexpr uint32_t kCpus = 4;
  static constexpr uint32_t kGpus = 2;
  // What a replica prints when it fails of Fault::kExit.
  static constexpr const char* kException = "ValueError: injected fault";

  struct Habits {
    // One replica in this many fails by itself. 0: none.
    uint32_t failing = 0;
    // Each runs at least this long.
    Millis shortest_run{};
    // Replicas save outputs while they run, unless those lie on a shared path.
    bool saves = false;
    // Heartbeats say how much CPU time each replica has used.
    bool reports_activity = false;
    // Hears of a replica that dies, so that its peers can fail of it.
    std::function<void(const std::string& attempt_uid)> on_death;
  };
  enum class Fault { kExit, kSignal, kSupervisorKilled, kOutOfMemory, kGpuFails };

  Node(Timeline& time, Truth& truth, Scheduler& scheduler, std::string name, Habits habits);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool is_powered() const { return time_.now() >= off_until_; }
  // Whether any replica's directory is left.
  [[nodiscard]] bool is_empty() const { return replicas_.empty(); }

  void Reconnect();
  void RestartAgent(Millis outage);
  void Reboot(Millis outage);
  void Cut(bool outward, bool inward, Millis duration);
  // From the other nodes. Cut is for the scheduler.
  void Isolate(Millis duration);
  void CutFromSharedDisk(Millis duration) { no_shared_disk_until_ = time_.now() + duration; }
  void FillDisk(Millis duration) { full_until_ = time_.now() + duration; }
  void JumpClock(Millis by) { clock_error_ += by; }
  void MakeUnkillable(Millis duration);
  // To a running replica. Returns its position, if there was one.
  std::optional<uint32_t> Inject(Fault fault);
  void OnPeerDeath(const std::string& attempt_uid);

 private:
  struct Replica {
    pb::ReplicaReport report;
    Millis unkillable_until{};
    Millis ended_at{};
    bool forgotten = false;
    bool orphaned = false;
    // From its Prepare.
    std::string token = {};
    bool has_own_files = false;
    // All that its first process has printed, and whether the scheduler has answered that.
    std::string output = {};
    bool output_answered = false;
    pb::Fence fence = {};
    // The supervisor holds a start back while it has no lease.
    std::optional<pb::Start> held_start = {};
    // The nodes in its Start.watched.
    std::set<std::string> watched = {};
  };
  using Step = std::function<void(Replica&)>;

  void Dial(uint64_t generation);
  void Beat(uint64_t generation);
  void SendHeartbeat();
  void HangUp();
  void Send(pb::AgentMessage message);
  void Transmit(const std::shared_ptr<Connection>& connection, const std::string& bytes);
  // The scheduler must be up. `take` gets the scheduler's messages.
  std::shared_ptr<Connection> Connect(Scheduler::Endpoint endpoint,
                                      std::function<void(const std::string&)> take);
  Millis Arrival(Millis& last, Millis cut_until);

  void Obey(const pb::SchedulerMessage& message);
  void Prepare(const pb::Prepare& prepare);
  void Start(Replica& replica, const pb::Start& start);
  void Stop(Replica& replica, Millis grace);
  void SetSteps(Replica& replica, const pb::Steps& steps);
  void EndStep(Replica& replica, uint32_t number, int code);
  void ExitAfterSteps(Replica& replica, int code);
  void Exit(Replica& replica, int code, int signal);
  void End(Replica& replica, pb::ReplicaStatus::Phase phase);
  void StoreLogs(Replica& replica);
  void OnLogAck(const pb::LogAck& ack);
  void SaveOutput(Replica& replica, uint32_t number);
  // Marks the replica as prepared, once it has fenced the earlier attempts.
  void FenceAndGetReady(Replica& replica);
  void ReadFence(Replica& replica);
  void Renew(Replica& replica, Millis from);
  [[nodiscard]] bool HasLease(const Replica& replica);
  void WriteToSharedDisk(Replica& replica);
  void Yield(Replica& replica);
  void WatchPeers(Replica& replica);
  [[nodiscard]] pb::AgentMessage PeerReport() const;
  void Report(const Replica& replica);
  // Unless the replica has gone or the host has rebooted by then.
  void Later(const Replica& replica, Millis delay, Step step);
  Life& LifeOf(const Replica& replica) { return truth_.lives.at(KeyOf(replica.report.id())); }
  [[nodiscard]] google::protobuf::Timestamp WallNow() const;
  [[nodiscard]] std::string Trouble() const { return time_.now() < full_until_ ? "its disk is full" : ""; }

  Timeline& time_;
  Truth& truth_;
  Scheduler& scheduler_;
  std::string name_;
  Habits habits_;
  std::map<ReplicaKey, Replica> replicas_;
  uint32_t boot_ = 0;
  // The highest that the scheduler has named.
  uint64_t epoch_ = 0;
  Millis off_until_{};
  Millis agent_down_until_{};
  Millis full_until_{};
  Millis no_shared_disk_until_{};
  Millis clock_error_{};
  // The newest of each GPU, which the agent goes on reporting.
  std::map<std::string, pb::GpuReading> gpu_faults_;

  std::shared_ptr<Connection> connection_;
  std::shared_ptr<Connection> log_connection_;
  // Of the agent's attempts to connect. Timers of an earlier one do nothing.
  uint64_t generation_ = 0;
  Millis last_heard_{};
  Millis outward_cut_until_{};
  Millis inward_cut_until_{};
  Millis last_outward_{};
  Millis last_inward_{};
};

}  // namespace muster::sim

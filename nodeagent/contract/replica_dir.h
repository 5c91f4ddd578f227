// A replica's directory: the files through which its supervisor works with the agent, even a restarted one.
//
//   plan          SupervisorPlan, from the agent
//   start         Start, from the agent
//   steps         Steps, from the agent, without their Start messages
//   start-STEP    The Start of one step, until the supervisor has read it
//   status        ReplicaStatus, from the supervisor: u32 size, u32 CRC-32, the message
//   control.sock  Carries orders in and notifications out. It accepts connections only while the
//                 supervisor lives, which makes it the supervisor's lock.
//   tap.sock      For step I/O: takes one StepIoOrder on each connection
//   log-STEP-RANK Each process's output, in frames
//   scheduler     From the agent, once the scheduler has moved or been restored: see SchedulerFile
//   script/, bin/, warm/, hostfile   Files for the job to read
//   user/         Owned by the user: the directories of filetree/saves/job_dirs.h, and what the stager makes
//
// The files `plan` and `start` each hold two encoded messages, which read as one. The second has the job's
// variables, secrets and arguments, and is cut off once the processes have started, or never will.
//
// A directory is named after its first replica. If that is parked, its records move to RecordsDir, and the
// next attempt's replica takes the directory over.
//
// Other users can at most pass through the directory; they cannot list or read it.
#pragma once

#include <string>

#include "common/os/files.h"
#include "filetree/saves/job_dirs.h"
#include "proto/supervisor.pb.h"

namespace muster::supervisor {

inline constexpr uint32_t kDirFormatVersion = 3;
// The supervisor inherits the listening control.sock as this descriptor, and its port reservations as the
// following ones.
inline constexpr int kControlFd = 3;
// Every process of a replica has the directory's path in this variable, so that the agent can find the
// process if the supervisor dies.
inline constexpr const char* kDirVariable = "MUSTER_REPLICA_DIR";
// Set in a Python that waits for the next attempt, and so is no worker yet.
inline constexpr const char* kWaitingVariable = "MUSTER_WAITING";
// The bytes that a supervisor sends on control.sock when the status has changed, a spool has grown, or it
// needs a lease from the scheduler.
inline constexpr char kStatusNotification = 's';
inline constexpr char kOutputNotification = 'o';
inline constexpr char kLeaseNotification = 'l';
// Limits on the error texts in the status, which must fit in the space reserved for its file.
inline constexpr size_t kMaxErrorWidth = 300;
inline constexpr size_t kMaxErrorOutputBytes = 4096;
inline constexpr size_t kMaxProfileBytes = size_t{512} << 10;

class ReplicaDir {
 public:
  explicit ReplicaDir(std::string path) : path_(std::move(path)) {}

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string ControlPath() const { return path_ + "/control.sock"; }
  [[nodiscard]] std::string UserDir() const { return UserDirOf(path_); }
  [[nodiscard]] std::string StepIoPath() const { return path_ + "/tap.sock"; }
  [[nodiscard]] std::string LinksDir() const { return path_ + "/bin"; }
  // The spool: the file that holds one process's output on the node.
  [[nodiscard]] std::string SpoolPath(uint32_t step, uint32_t rank) const;

  // Creates the directory and writes the plan. Reserves space for the status, so that a full disk cannot lose
  // an exit code.
  Status Create(const pb::SupervisorPlan& plan) const;
  Status WritePlan(const pb::SupervisorPlan& plan) const;
  // Moves the plan, the orders, the status and the spools to a new directory.
  Status MoveRecordsTo(const ReplicaDir& other) const;
  // Fails with kConflict if the directory has a newer format than kDirFormatVersion.
  [[nodiscard]] Result<pb::SupervisorPlan> ReadPlan() const;

  Status WriteStart(const pb::Start& start) const;
  // Cuts the credentials off `plan` and `start`. Does nothing to a directory of an older format.
  void DropCredentials() const;
  [[nodiscard]] Result<pb::Start> ReadStart() const;
  [[nodiscard]] bool HasStart() const;

  Status WriteSteps(pb::Steps steps) const;
  [[nodiscard]] Result<pb::Steps> ReadSteps() const;
  // Reads the file start-STEP and deletes it.
  [[nodiscard]] Result<pb::Start> TakeStart(uint32_t step) const;
  // Reserves space in the status file for `entries` processes and steps beyond those of step 0.
  Status ReserveStatus(const pb::SupervisorPlan& plan, size_t entries) const;

  Status WriteStatus(const pb::ReplicaStatus& status) const;
  // Fails before the supervisor's first WriteStatus, and may fail while a write is under way.
  [[nodiscard]] Result<pb::ReplicaStatus> ReadStatus() const;

  // Moves user/ to `path`, which must not exist, and leaves a symbolic link in its place. False on failure.
  [[nodiscard]] bool MoveUserDirTo(const std::string& path) const;
  // Moves user/ back after MoveUserDirTo. Does nothing if user/ was not moved.
  void ReclaimUserDir() const;

  // Syncs the spools, the plan and the status to disk, so that they survive a power cut.
  Status Sync() const;
  // Deletes the plan. From then on no agent takes the directory for a replica, and it only awaits deletion.
  void Disown() const;
  [[nodiscard]] bool IsDisowned() const;

 private:
  std::string path_;
};

// Names a replica among those of all jobs.
std::string KeyOf(const pb::ReplicaId& id);
// Where the records of a replica go that has been parked in `dir`.
ReplicaDir RecordsDir(const ReplicaDir& dir, const pb::ReplicaId& id);
// Deletes `path` recursively, including files that a container made under the user's subordinate ids.
Status RemoveUserTree(const std::string& path);

}  // namespace muster::supervisor

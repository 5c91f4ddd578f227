// A replica's directory, through which its supervisor and any agent, now or after a restart, work together.
//
//   plan          SupervisorPlan, from the agent
//   start         Start, from the agent
//   steps         Steps, from the agent, less each one's Start
//   start-STEP    That Start, until the supervisor has read it
//   status        ReplicaStatus, from the supervisor: u32 size, u32 CRC-32, the message
//   control.sock  Orders go in and doorbells come out. It takes connections for just as long as the
//                 supervisor lives, which makes it the supervisor's lock.
//   tap.sock      Takes one StepIoOrder on each connection
//   log-STEP-RANK Each process's output, in frames
//   script/, bin/, hostfile   The job's to read
//   user/         The job's own: the directories of filetree/saves/job_dirs.h, and what the stager makes
//
// Others may pass through it, but not list or read it.
#pragma once

#include <string>

#include "common/os/files.h"
#include "filetree/saves/job_dirs.h"
#include "proto/supervisor.pb.h"

namespace muster::supervisor {

inline constexpr uint32_t kDirFormatVersion = 1;
// The supervisor inherits the listening socket as this descriptor, and its ports' reservations after it.
inline constexpr int kControlFd = 3;
// Every process gets the directory's path under this name, by which it can be found without its supervisor.
inline constexpr const char* kDirVariable = "MUSTER_REPLICA_DIR";
inline constexpr char kStatusNotification = 's';
inline constexpr char kOutputNotification = 'o';
// The longest error that a process may have in the status, which must fit in its file.
inline constexpr size_t kMaxErrorWidth = 300;
inline constexpr size_t kMaxErrorOutputBytes = 4096;

class ReplicaDir {
 public:
  explicit ReplicaDir(std::string path) : path_(std::move(path)) {}

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string ControlPath() const { return path_ + "/control.sock"; }
  [[nodiscard]] std::string UserDir() const { return UserDirOf(path_); }
  [[nodiscard]] std::string StepIoPath() const { return path_ + "/tap.sock"; }
  [[nodiscard]] std::string LinksDir() const { return path_ + "/bin"; }
  [[nodiscard]] std::string SpoolPath(uint32_t step, uint32_t rank) const;

  // Makes the directory, with room for the status, so that a full disk cannot lose an exit code.
  Status Create(const pb::SupervisorPlan& plan) const;
  // kConflict if it is of a newer format.
  [[nodiscard]] Result<pb::SupervisorPlan> ReadPlan() const;

  Status WriteStart(const pb::Start& start) const;
  [[nodiscard]] Result<pb::Start> ReadStart() const;
  [[nodiscard]] bool HasStart() const;

  Status WriteSteps(pb::Steps steps) const;
  [[nodiscard]] Result<pb::Steps> ReadSteps() const;
  // Deletes the file.
  [[nodiscard]] Result<pb::Start> TakeStart(uint32_t step) const;
  // Room in the status for so many more processes and steps than step 0 has.
  Status ReserveStatus(const pb::SupervisorPlan& plan, size_t entries) const;

  Status WriteStatus(const pb::ReplicaStatus& status) const;
  // Fails before the first write, and during one.
  [[nodiscard]] Result<pb::ReplicaStatus> ReadStatus() const;

  // Moves the folder `user` to a path that must be free, and leaves a link. False if that cannot be done.
  [[nodiscard]] bool LendUserDir(const std::string& path) const;
  // Undoes that, if it was done.
  void ReclaimUserDir() const;

  // Makes it last through a power cut.
  Status Sync() const;
  // From here on it is no replica, only something to delete.
  void Disown() const;
  [[nodiscard]] bool IsDisowned() const;

 private:
  std::string path_;
};

}  // namespace muster::supervisor

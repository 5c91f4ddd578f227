// The paths of the directories that a job writes to. A `files_dir` is the job's directory on a shared path,
// or else the replica's UserDirOf.
#pragma once

#include <string>

namespace muster {

// The path at which a replica's processes see UserDirOf, the same on every node and in every attempt.
inline constexpr const char* kSeenUserDir = "/run/muster-job";

inline std::string CheckpointDir(const std::string& files_dir) { return files_dir + "/checkpoint"; }
inline std::string OutputDir(const std::string& files_dir) { return files_dir + "/output"; }

// The part of a replica's directory that the job's user owns. It holds the checkpoint and output directories
// too, unless the job has those on a shared path.
inline std::string UserDirOf(const std::string& replica_dir) { return replica_dir + "/user"; }
// The replica's working copy of the job's snapshot.
inline std::string WorkspaceDir(const std::string& user_dir) { return user_dir + "/work"; }
// The replica's TMPDIR.
inline std::string TempDirOf(const std::string& user_dir) { return user_dir + "/tmp"; }
// Holds copies of saved files that the scheduler could not take.
inline std::string HeldDir(const std::string& user_dir) { return user_dir + "/held"; }

// The file in which the agent tells a running replica of a scheduler that has moved or been restored. It has
// two lines: the scheduler's HOST:PORT, and the cluster's epoch.
inline std::string SchedulerFile(const std::string& replica_dir) { return replica_dir + "/scheduler"; }

// The socket on which `muster checkpoint` asks the stager for a save. It exists only for a replica whose
// files the stager saves.
inline std::string CheckpointSocket(const std::string& replica_dir) {
  return UserDirOf(replica_dir) + "/checkpoint.sock";
}

}  // namespace muster

// The directories that a job writes to, below one that is the job's or a replica's.
#pragma once

#include <string>

namespace muster {

// Where every replica with directories of its own sees UserDirOf, on every node and in every attempt.
inline constexpr const char* kSeenUserDir = "/run/muster-job";

inline std::string CheckpointDir(const std::string& files_dir) { return files_dir + "/checkpoint"; }
inline std::string OutputDir(const std::string& files_dir) { return files_dir + "/output"; }

// Below a replica's directory: what belongs to the job's user. It has both of the above, if no path is
// shared.
inline std::string UserDirOf(const std::string& replica_dir) { return replica_dir + "/user"; }
// Below that: the replica's workspace, its TMPDIR, and copies of saved files that the scheduler could not
// take.
inline std::string WorkspaceDir(const std::string& user_dir) { return user_dir + "/work"; }
inline std::string TempDirOf(const std::string& user_dir) { return user_dir + "/tmp"; }
inline std::string HeldDir(const std::string& user_dir) { return user_dir + "/held"; }

// Below a replica's directory: where `muster checkpoint` asks, if the replica has files on no shared path.
inline std::string CheckpointSocket(const std::string& replica_dir) {
  return UserDirOf(replica_dir) + "/checkpoint.sock";
}

}  // namespace muster

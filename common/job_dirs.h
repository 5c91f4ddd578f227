// The two directories that a job writes its results to, below one that is the job's or a replica's.
#pragma once

#include <string>

namespace muster {

inline std::string CheckpointDir(const std::string& files_dir) { return files_dir + "/checkpoint"; }
inline std::string OutputDir(const std::string& files_dir) { return files_dir + "/output"; }

// Below a replica's directory: what belongs to the job's user. It has both, if no path is shared.
inline std::string UserDirOf(const std::string& replica_dir) { return replica_dir + "/user"; }

// Below a replica's directory: where `muster checkpoint` asks, if the checkpoint is on no shared path.
inline std::string CheckpointSocket(const std::string& replica_dir) {
  return UserDirOf(replica_dir) + "/checkpoint.sock";
}

}  // namespace muster

// The Unix user that a job runs as on this node, and file operations on that user's behalf.
#pragma once

#include <optional>

#include "nodeagent/contract/replica_dir.h"
#include "nodeagent/contract/spawn.h"

namespace muster::supervisor {

// Fails if the account of the job's user has expired on this node.
Status CheckNotExpired(const pb::SupervisorPlan& plan);

class JobUser {
 public:
  // Looks the user up, and creates the user's directories and the copy of the job's script. Fails with
  // kUnavailable if the node's directory service does.
  static Result<JobUser> Create(const ReplicaDir& dir, const pb::SupervisorPlan& plan);
  // Checks that the user may run the attempt. Adds the login variables and the MUSTER_ variables for the
  // cache, scheduler and token to `plan`.
  Status Admit(pb::SupervisorPlan& plan) const;

  // The ids to switch to. Null if the supervisor runs as the job's user already.
  [[nodiscard]] const Rights* rights() const { return rights_ ? &*rights_ : nullptr; }
  // Writes a file and makes the user its owner. Only the supervisor may be able to write to the file's
  // directory.
  Status WriteOwned(const std::string& path, std::string_view content, mode_t mode) const;
  // Runs `act` with the user's effective ids and groups, so that files are opened with the user's rights.
  // Other threads keep theirs.
  Status AsUser(const std::function<Status()>& act) const;

  Status MakeOwnedDir(const std::string& path) const;

 private:
  std::optional<Rights> rights_;
  Environment login_;
  // Protects the user's MUSTER_CACHE_DIR from eviction.
  Fd cache_;
};

}  // namespace muster::supervisor

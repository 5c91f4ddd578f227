// The job's user on this node.
#pragma once

#include <optional>

#include "nodeagent/contract/replica_dir.h"
#include "nodeagent/contract/spawn.h"

namespace muster::supervisor {

class JobUser {
 public:
  // Looks the user up, gives them their directories and script, and adds what it learns to `plan`.
  static Result<JobUser> Create(const ReplicaDir& dir, pb::SupervisorPlan& plan);

  // Null if the supervisor is that user already.
  [[nodiscard]] const Rights* rights() const { return rights_ ? &*rights_ : nullptr; }
  // Writes a file for the user to read, in a directory that only the supervisor can write to.
  Status WriteOwned(const std::string& path, std::string_view content, mode_t mode) const;
  // Whatever `act` opens, it opens with the user's rights.
  Status AsUser(const std::function<Status()>& act) const;

  Status MakeOwnedDir(const std::string& path) const;

 private:
  std::optional<Rights> rights_;
  Fd cache_;
};

}  // namespace muster::supervisor

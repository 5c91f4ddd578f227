// Makes the mounts of a replica's view of its node. See job_view.h. Use it inside the new mount namespace.
#pragma once

#include <string>
#include <vector>

#include "nodeagent/supervisor/job_user.h"

namespace muster::supervisor {

// What a replica's mount namespace is to have, beside the folder `user` and the site's mounts.
struct ViewLayout {
  // Where the workspace is mounted, and the part of that path that exists. Both are empty without one.
  std::string workspace;
  std::string reached;
  bool has_own_tmp = false;
  bool has_own_shm = false;
  // The directory to show as /dev/shm. Empty: a new file system.
  std::string shared_shm;
};

// The directory of the node that a replica sees as /tmp.
inline std::string OwnTmpDir(const std::string& user_dir) { return user_dir + "/slash-tmp"; }

// The directories that stay visible when /tmp and /dev/shm are covered: Muster's, the job's and the site's.
std::vector<std::string> DirsToKeepVisible(const ReplicaDir& dir, const pb::SupervisorPlan& plan);

// Returns the directory that the workspace covers, if there is one.
Result<Fd> BuildView(const ReplicaDir& dir, const JobUser& job_user, const pb::SupervisorPlan& plan,
                     const ViewLayout& layout);

}  // namespace muster::supervisor

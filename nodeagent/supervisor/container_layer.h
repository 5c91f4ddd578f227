// The files that a job writes in its container, outside the directories that are saved. They would be deleted
// with the container, though a program may well have put its results there.
#pragma once

#include <set>

#include "nodeagent/contract/replica_dir.h"
#include "nodeagent/supervisor/job_user.h"

namespace muster::supervisor {

class ContainerLayer {
 public:
  // Make it just before the container's first command starts: what the setup has made is no result.
  // `step_container` is as in pb::StagePlan.
  ContainerLayer(const ReplicaDir& dir, const JobUser& job_user, const pb::SupervisorPlan& plan,
                 const pb::ExecEnvironment& exec_env, uint32_t step_container = 0);

  // If the job has left such files, moves the container's changes to the user's cache, and returns a note for
  // the job's log. Without `now` it only returns the note; with it, the container must have ended.
  [[nodiscard]] std::string Keep(const JobUser& job_user, bool now) const;

 private:
  [[nodiscard]] bool IsSaved(const std::string& path) const;

  std::string node_;
  std::string kept_dir_;
  int64_t since_ns_;
  // The overlay's upper directory, which has all that differs from the image.
  std::string changes_;
  // The directory of the image that is saved as the workspace, if any. Of "/", only new names are.
  std::string saved_dir_;
  std::set<std::string> image_names_;
};

}  // namespace muster::supervisor

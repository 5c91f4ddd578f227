// Gives a replica's own directories the same paths on every node and in every attempt: its workspace is at
// the path that it was submitted from, and the folder `user` at kSeenUserDir. For processes that takes a
// mount namespace; Podman does it for a container.
#pragma once

#include "nodeagent/contract/mount_point.h"
#include "nodeagent/supervisor/job_user.h"

namespace muster::supervisor {

class JobView {
 public:
  // Sets the plan's `seen_` paths. Where no namespace can be had, those are fixed paths on the node itself.
  static Result<JobView> Make(const ReplicaDir& dir, const JobUser& job_user, pb::SupervisorPlan& plan);

  // Null if the job's processes need none.
  [[nodiscard]] const Namespaces* namespaces() const {
    return namespaces_.mount.valid() ? &namespaces_ : nullptr;
  }
  // The node's own directory that the workspace covers, or -1.
  [[nodiscard]] int original() const { return original_.get(); }
  // For the job's log. Usually empty.
  [[nodiscard]] const std::string& notice() const { return notice_; }

  // Shows parts of the original in the workspace. The paths come from the job's user.
  [[nodiscard]] pb::StageOrder::Attached Attach(const ReplicaDir& dir, const JobUser& job_user,
                                                const pb::StageReport::Attach& request) const;
  // The paths that the job has written beside its workspace, as far as the node can tell them from other
  // files.
  [[nodiscard]] std::vector<std::string> WrittenOutside(const JobUser& job_user) const;
  // Once the replica's processes are gone.
  void Dismantle(const ReplicaDir& dir, const JobUser& job_user);

 private:
  Status MakeNamespaces(const ReplicaDir& dir, const JobUser& job_user, const pb::SupervisorPlan& plan);

  // Empty unless the workspace is mounted.
  std::string workspace_;
  MountPoint point_;
  int64_t made_micros_ = 0;
  Namespaces namespaces_;
  Fd original_;
  std::string notice_;
};

}  // namespace muster::supervisor

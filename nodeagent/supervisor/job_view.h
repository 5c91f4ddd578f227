// Gives a replica's own directories the same paths on every node and in every attempt: the workspace appears
// at the submit directory's path, and the folder `user` at kSeenUserDir. It also gives the job its own
// /dev/shm and /tmp. Plain processes need a mount namespace for that; in a container, Podman makes the
// mounts.
#pragma once

#include "nodeagent/contract/mount_point.h"
#include "nodeagent/supervisor/job_user.h"
#include "nodeagent/supervisor/outside_writes.h"
#include "nodeagent/supervisor/view_builder.h"

namespace muster::supervisor {

class JobView {
 public:
  // Builds the view, and sets the plan's `seen_workspace` and `seen_user_dir`. If no namespace can be made,
  // the directories move to a fixed path on the node instead, and notice() says so.
  static Result<JobView> Make(const ReplicaDir& dir, const JobUser& job_user, pb::SupervisorPlan& plan);

  // Null if the job's processes need none.
  [[nodiscard]] const Namespaces* namespaces() const {
    return namespaces_.mount.valid() ? &namespaces_ : nullptr;
  }
  // Whether the job sees other programs or another working directory than the supervisor does.
  [[nodiscard]] bool hides_programs() const { return hides_programs_; }
  [[nodiscard]] bool has_own_shm() const { return layout_.has_own_shm && namespaces() != nullptr; }
  // Like RealPath, and also for a path in the job's own /tmp or its Python environment.
  [[nodiscard]] std::string PathOnNode(const ReplicaDir& dir, const pb::SupervisorPlan& plan,
                                       const std::string& seen) const;
  // The node's own directory that the workspace covers, or -1.
  [[nodiscard]] int original() const { return original_.get(); }
  // A line for the job's log if no namespace could be made. Otherwise empty.
  [[nodiscard]] const std::string& notice() const { return notice_; }

  // Mounts the requested paths of original() into the workspace: as overlays, or else read-only. The request
  // comes from the stager, and is not trusted.
  [[nodiscard]] pb::StageOrder::Attached Attach(const ReplicaDir& dir, const JobUser& job_user,
                                                const pb::StageReport::Attach& request) const;
  // Mounts a data set of the user's cache, read-only. This request is not trusted either.
  [[nodiscard]] pb::StageOrder::Attached ShowData(const JobUser& job_user, const pb::SupervisorPlan& plan,
                                                  const pb::StageReport::ShowData& request) const;
  // Lays an overlay over a cached Python environment, which other jobs may be using, so that what this one
  // installs stays its own. Does nothing the second time. The environment's path is not trusted either.
  void CoverEnvironment(const ReplicaDir& dir, const JobUser& job_user, const pb::SupervisorPlan& plan,
                        const pb::ExecEnvironment& exec_env);
  // The paths that the job has written beside its workspace, as far as the node can tell them from other
  // files.
  [[nodiscard]] std::vector<std::string> WrittenOutside(const JobUser& job_user);
  // Makes WrittenOutside more exact from now on, where it can. Call it before the job's processes start.
  void WatchOutside(const ReplicaDir& dir, const pb::SupervisorPlan& plan);
  OutsideWrites& outside_writes() { return outside_writes_; }
  // Programs also write results to /tmp, so what the replica has left there moves to its user's cache.
  // Returns a note for the job's log, or an empty string if nothing was left. Without `now`, it only returns
  // the note, and is to be called again.
  [[nodiscard]] std::string KeepOwnTmp(const ReplicaDir& dir, const JobUser& job_user,
                                       const pb::SupervisorPlan& plan, bool now) const;
  // Removes the mount point, and moves the folder `user` back. Call it once the replica's processes are gone.
  void Dismantle(const ReplicaDir& dir, const JobUser& job_user);

 private:
  Status MakeNamespaces(const ReplicaDir& dir, const JobUser& job_user, const pb::SupervisorPlan& plan);

  ViewLayout layout_;
  bool hides_programs_ = false;
  pb::ReplicaId id_;
  // See SharedShm.
  Fd shm_hold_;
  MountPoint point_;
  int64_t made_micros_ = 0;
  Namespaces namespaces_;
  Fd original_;
  // What CoverEnvironment has covered and, outside a container, the overlay.
  std::string environment_path_;
  Fd environment_;
  OutsideWrites outside_writes_;
  std::string notice_;
};

}  // namespace muster::supervisor

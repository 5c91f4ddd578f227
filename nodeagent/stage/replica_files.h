// Sets up a replica's workspace and its checkpoint and output directories, and the trackers that watch them.
//
// The workspace is built in this order: the snapshot, what the jobs before this one changed, what the setup
// makes, and what earlier attempts changed. Only the last of those counts as the job's own.
#pragma once

#include "nodeagent/saving/tracker.h"
#include "nodeagent/stage/left_out.h"

namespace muster::stage {

class ReplicaFiles {
 public:
  explicit ReplicaFiles(StageContext& context)
      : context_(context), prepare_(context.prepare()), files_(prepare_.files()) {}

  // Before the container and the setup. It may move the working directory, and find the script in the
  // snapshot.
  Status Fetch(pb::ExecEnvironment& exec_env);
  // After the setup. The process must have one thread.
  Status Complete(const pb::ExecEnvironment& exec_env);
  // In place of both, for a stager that takes over. The trackers then have no baseline.
  void Reopen(const pb::ExecEnvironment& exec_env);

  // The checkpoint has been copied from a shared path, and is not saved yet.
  [[nodiscard]] bool has_copied_checkpoint() const { return has_copied_checkpoint_; }
  // Null for a replica that has no files to save.
  saving::DirWatcher* watcher() { return watcher_ ? &*watcher_ : nullptr; }
  std::span<saving::Tracker> trackers() { return trackers_; }

 private:
  Status AskForInheritance();
  Status FetchWorkspace(pb::ExecEnvironment& exec_env);
  Status FetchFileDirs();
  Status SeedSharedFiles();
  Status CopyResumed(const std::string& to);
  // Writes a stored tree as this replica had it, and returns its entries.
  Result<trees::Entries> Restore(const std::string& tree, const std::string& dir,
                                 const std::string& activity);
  saving::Tracker& AddTracker(saves::Area area, const std::string& root, const std::string& seen);
  // Null if the job works in a directory that outlasts it.
  saving::Tracker* TrackWorkspace(const pb::ExecEnvironment& exec_env);
  saving::Tracker* TrackImageDir(const pb::ExecEnvironment& exec_env);

  StageContext& context_;
  const pb::Prepare& prepare_;
  pb::JobFiles files_;
  // The snapshot, with the inherited changes.
  trees::Entries base_;
  ShownPaths shown_;
  Fd image_dir_;
  bool has_copied_checkpoint_ = false;
  std::optional<saving::DirWatcher> watcher_;
  std::vector<saving::Tracker> trackers_;
};

}  // namespace muster::stage

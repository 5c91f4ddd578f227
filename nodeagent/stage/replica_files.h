// Sets up a replica's workspace and its checkpoint and output directories, and the trackers that watch them.
// The workspace is built in this order: the snapshot, what the jobs before this one changed, what the setup
// makes, and what earlier attempts changed. Only the last layer counts as the job's own.
#pragma once

#include "nodeagent/saving/tracker.h"
#include "nodeagent/stage/baseline.h"
#include "nodeagent/stage/left_out.h"
#include "nodeagent/stage/save_stock.h"

namespace muster::stage {

class ReplicaFiles {
 public:
  explicit ReplicaFiles(StageContext& context)
      : context_(context), prepare_(context.prepare()), stock_(context) {}

  // Fetches the snapshot and the inherited files. Call it before the container is made. It may set the
  // `work_dir` and `script` of `exec_env`.
  Status FetchBase(pb::ExecEnvironment& exec_env);
  // Fetches the checkpoint and earlier outputs. Call it before the setup runs.
  Status FetchSaves();
  // Runs `setup`, and notes whether Revert can do without running it again.
  Status WatchSetup(const std::function<Status()>& setup);
  // Call this after the setup. Restores what earlier attempts changed in the workspace, and starts to track
  // the workspace. At the first call, the process must be single-threaded.
  Status Complete(const pb::ExecEnvironment& exec_env);
  // Undoes FetchSaves, Complete and all that the job has done since, for the attempt that the context has
  // now. The trackers must have no other user left.
  Status Revert();
  // For a spare: fetches these saves ahead, as far as it can.
  void Follow(const pb::JobFiles& files);
  // Replaces the fetching and Complete in a stager that takes over from a dead one. The trackers then have no
  // baseline.
  void Reopen(const pb::ExecEnvironment& exec_env);

  // Whether FetchSaves has copied a checkpoint from a shared path, which the caller must still save.
  [[nodiscard]] bool has_copied_checkpoint() const { return has_copied_checkpoint_; }
  // How long it has taken to fetch saved files.
  [[nodiscard]] Millis restore_time() const { return restore_time_; }
  // Null for a replica that has no files to save.
  saving::DirWatcher* watcher() { return watcher_ ? &*watcher_ : nullptr; }
  std::span<saving::Tracker> trackers() { return trackers_; }

 private:
  Status LearnOfSaves();
  Status AskForInheritance();
  Status FetchWorkspace(pb::ExecEnvironment& exec_env);
  Status FetchFileDirs();
  Status SeedSharedFiles();
  Status CopyResumed(const std::string& to);
  // A stored tree as this replica had it.
  Result<trees::Entries> ReadSave(const std::string& tree);
  Status RestoreWorkspace(const pb::ExecEnvironment& exec_env, bool is_first);
  // Whether a process that the setup has left running writes the file, as a server does its log. To replace
  // that file would lose all that is written from then on.
  [[nodiscard]] bool IsBeingWritten(const saving::Tracker& tracker, const std::string& path) const;
  Status RevertWorkspace(saving::Tracker& tracker);
  // Writes a stored tree as this replica had it, and returns its entries.
  Result<trees::Entries> Restore(const std::string& tree, const std::string& dir,
                                 const std::string& activity);
  saving::Tracker& AddTracker(saves::Area area, const std::string& root, const std::string& seen);
  // Adds the workspace's tracker. Returns null if the job works in a directory that outlasts the replica.
  saving::Tracker* TrackWorkspace(const pb::ExecEnvironment& exec_env);
  saving::Tracker* TrackImageDir(const pb::ExecEnvironment& exec_env);

  StageContext& context_;
  const pb::Prepare& prepare_;
  SaveStock stock_;
  pb::JobFiles files_ = prepare_.files();
  // The snapshot, with the inherited changes.
  trees::Entries base_;
  // The workspace after the setup, if the replica may be parked.
  std::optional<Baseline> baseline_;
  // Why Revert cannot work.
  std::string obstacle_;
  // Saved files that have been left as they are for that reason.
  std::vector<std::string> being_written_;
  bool has_completed_ = false;
  ShownPaths shown_;
  Fd image_dir_;
  bool has_copied_checkpoint_ = false;
  Millis restore_time_{};
  std::optional<saving::DirWatcher> watcher_;
  std::vector<saving::Tracker> trackers_;
};

}  // namespace muster::stage

// Decides when to save a replica's files, and saves them: together with its gang at quiet moments, alone when
// the job asks or renames a checkpoint into place, and at the replica's end.
//
// A gang saves in "rounds": one replica opens a round at the scheduler, and each replica answers with its
// changes or declines.
//
// Use a Saver from one thread. Its calls block for as long as the scheduler is unreachable.
#pragma once

#include <poll.h>

#include "nodeagent/saving/pace.h"
#include "nodeagent/saving/round_listener.h"
#include "nodeagent/saving/save_uploader.h"
#include "proto/files_api.pb.h"

namespace muster::saving {

class Saver {
 public:
  struct Settings {
    Origin origin;
    uint64_t job;
    // The cluster's epoch when the replica was prepared.
    uint64_t epoch;
    uint32_t position;
    bool in_gang;
    Millis interval;
    // Writes a line to the job's log.
    std::function<void(const std::string&)> note;
    std::function<trees::Meter(const std::string& activity)> meter_for;
    // Called when the scheduler turns out to have been restored from a backup.
    std::function<void()> on_restore;
    // Called when the time that the program takes to write a checkpoint is first known, or has changed much.
    std::function<void(Millis)> on_checkpoint_time = [](Millis) {};
  };

  // The trackers must use `watcher`, and must have their baselines unless TakeOver follows.
  Saver(client::Client& client, AgentBlobs& agent, DirWatcher& watcher, std::span<Tracker> trackers,
        Settings settings);

  // Writes the trackers' state into the replica's directory, for TakeOver.
  void RecordBaseline() const;
  // Restores the trackers from the state that a stager which has died left behind, and scans for changes.
  void TakeOver();

  // One turn of the stager's loop: waits until one of `watched` is ready or a save may be due. Sets the
  // `revents` of `watched` and, if none is ready, does the saving that is due.
  void Serve(std::span<pollfd> watched);
  // Saves all changes now, without the gang. Fails if some files stay on the node.
  Status SaveNow();
  // Makes the final save, after the replica's processes have ended.
  pb::StageReport::Finished Finish(const pb::StageOrder::Finish& end);

 private:
  // The changes that this replica has sent for a round whose outcome it does not know yet.
  struct Offer {
    uint64_t round;
    Capture capture;
  };

  // Asks how the scheduler is. If it has been restored, or has room again, marks what it lacks as changed.
  void LookAtScheduler();
  Status SaveAllAgain();
  // Whether the agent has told of a restore that this saver has not yet followed.
  [[nodiscard]] bool HasMissedRestore() const;
  void Drain();
  void SaveRenamed();
  void Check();
  void ReportCheckpointTime();
  void Join(pb::JoinRoundRequest request);
  void Learn(const pb::RoundStatus& status);
  void OpenIfDue(const Pace& pace);
  void Answer(const Pace& pace);
  void LeaveOutMapped();
  void Decline(const std::string& reason);
  void ReportBlock(const std::string& reason);
  Status Send(Capture& capture, pb::SaveFilesRequest request, size_t room = SaveUploader::kUsualRoom);
  Status SaveAlone(const Capture::Choice& chosen, bool is_whole);
  void Commit(Capture& capture);
  void Complain(const Error& error);
  [[nodiscard]] std::string StatePath(const Tracker& tracker, std::string_view kind) const;

  client::Client& client_;
  DirWatcher& watcher_;
  std::span<Tracker> trackers_;
  Settings settings_;
  SaveUploader uploader_;
  RoundListener listener_;

  // Events that have not been read are no older than this.
  Millis drained_at_;
  Millis next_check_;
  Millis next_poll_{};
  // This replica opens no round before `next_round_`, and none for background files alone before
  // `next_background_`.
  Millis next_round_{};
  Millis next_background_;
  // Saves leave mapped files out until then.
  Millis next_mapped_{};
  // When to look for mapped files although no save is due.
  Millis next_search_ = drained_at_ + settings_.interval;
  const Millis started_at_;
  Millis next_look_ = started_at_;
  // The epoch in which the scheduler has all that counts as saved.
  uint64_t epoch_ = settings_.epoch;
  bool has_saved_ = false;
  // Until a save has all changes, the scheduler lacks files that a restore has lost.
  bool owes_whole_save_ = false;
  bool is_scheduler_full_ = false;
  // Files have stayed on this node while the scheduler's disk was full.
  bool awaits_room_ = false;

  pb::RoundStatus round_;
  Millis round_opened_{};
  // The last round that this replica has answered or declined.
  uint64_t answered_ = 0;
  std::optional<Offer> offer_;
  // This replica has declined a round and must open the next, since its peers have changes waiting.
  bool owes_round_ = false;
  // The scheduler refuses this attempt's saves, as it does once a newer attempt has begun.
  bool is_superseded_ = false;
  std::string reported_block_;
  Millis next_report_{};
  std::string complaint_;
  Millis reported_checkpoint_time_{};
};

}  // namespace muster::saving

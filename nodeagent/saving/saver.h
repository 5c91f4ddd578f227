// Saves a replica's files: with its gang at quiet moments, alone when the job asks or renames a checkpoint
// into place, and at its end. All calls are on one thread, and wait for as long as the scheduler is away.
#pragma once

#include <poll.h>

#include "nodeagent/saving/pace.h"
#include "nodeagent/saving/round_listener.h"
#include "nodeagent/saving/shipper.h"
#include "proto/files_api.pb.h"

namespace muster::saving {

class Saver {
 public:
  struct Settings {
    Origin origin;
    uint32_t position;
    bool in_gang;
    Millis interval;
    // For the job's log.
    std::function<void(const std::string&)> note;
    std::function<trees::Meter(const std::string& activity)> meter_for;
  };

  // The trackers have their baselines, and `watcher` is theirs.
  Saver(client::Client& client, DirWatcher& watcher, std::span<Tracker> trackers, Settings settings);

  // Leaves in the replica's directory what TakeOver needs.
  void RecordBaseline() const;
  // For trackers without a baseline, after the process that had them has died.
  void TakeOver();

  // Waits until one of `watched` is readable or a save may be due, and then does what is due.
  void Serve(std::span<pollfd> watched);
  // Saves all changes at once. An error if some stay on the node.
  Status SaveNow();
  pb::StageReport::Finished Finish(const pb::StageOrder::Finish& end);

 private:
  // The replica's answer to a round whose outcome it has not heard.
  struct Offer {
    uint64_t round;
    Capture capture;
  };

  void Drain();
  void SaveRenamed();
  void Check();
  void Join(pb::JoinRoundRequest request);
  void Learn(const pb::RoundStatus& status);
  void OpenIfDue(const Pace& pace);
  void Answer(const Pace& pace);
  void LeaveOutMapped();
  void Decline(const std::string& reason);
  void ReportBlock(const std::string& reason);
  Status Send(Capture& capture, pb::SaveFilesRequest request, size_t room = Shipper::kUsualRoom);
  Status SaveAlone(const Capture::Choice& chosen, bool is_whole);
  void Commit(Capture& capture);
  void Complain(const Error& error);
  [[nodiscard]] std::string StatePath(const Tracker& tracker, std::string_view kind) const;

  client::Client& client_;
  DirWatcher& watcher_;
  std::span<Tracker> trackers_;
  Settings settings_;
  Shipper shipper_;
  RoundListener listener_;

  // Events that have not been read are no older than this.
  Millis drained_at_;
  Millis next_check_;
  Millis next_poll_{};
  // No round is opened before the first, and none for background files alone before the second.
  Millis next_round_{};
  Millis next_background_;
  // Saves leave mapped files out until then.
  Millis next_mapped_{};
  const Millis started_at_;

  pb::RoundStatus round_;
  Millis round_opened_{};
  uint64_t answered_ = 0;
  std::optional<Offer> offer_;
  // It has declined a round, and opens the next, since its peers have changes that wait.
  bool owes_round_ = false;
  // A newer attempt has begun.
  bool is_superseded_ = false;
  std::string reported_block_;
  Millis next_report_{};
  std::string complaint_;
};

}  // namespace muster::saving

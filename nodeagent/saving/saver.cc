#include "nodeagent/saving/saver.h"

#include <algorithm>
#include <climits>
#include <thread>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/net/event_loop.h"
#include "filetree/saves/file_names.h"
#include "filetree/saves/stored_changes.h"
#include "nodeagent/saving/files_ending.h"
#include "nodeagent/saving/mapped_files.h"

namespace muster::saving {
namespace {

using namespace std::chrono_literals;
using Request = pb::SaveFilesRequest;

constexpr Millis kNever = Millis::max();
constexpr int kTries = 3;
// Work that nobody waits for takes at most this part of the time.
constexpr int kIdleRatio = 200;
// A job that writes without a pause gives an event for each write, unless they are left to merge in their
// queue.
constexpr Millis kEventPause = 20ms;
// For a moment without an open file, in an urgent round.
constexpr Millis kUrgentPatience = 5s;
constexpr Millis kLookInterval = 2s;
// For room on the scheduler's disk, at the replica's end.
constexpr Millis kRoomPatience = 1min;

Millis Now() { return net::MonotonicNow(); }

bool IsWorthRetrying(const Status& status) {
  return !status.ok() && (status.error().code == ErrorCode::kConflict || IsMissing(status));
}

// The outermost directory above `path` that was made since the last save. Empty if there is none.
std::string NewDirAbove(Tracker& tracker, const std::string& path) {
  std::string outermost;
  for (std::string dir = saves::ParentOf(path); !dir.empty(); dir = saves::ParentOf(dir)) {
    const auto activity = tracker.activity().find(dir);
    if (activity != tracker.activity().end() && activity->second.is_new_dir) outermost = dir;
  }
  return outermost;
}

bool IsAllClosed(Tracker& tracker, const std::string& path) {
  return !tracker.IsOpen(path) &&
         std::ranges::none_of(saves::Below(tracker.activity(), path), [&](const auto& each) {
           return !tracker.IsLog(each.first) && tracker.IsOpen(each.first);
         });
}

}  // namespace

Saver::Saver(client::Client& client, AgentBlobs& agent, DirWatcher& watcher, std::span<Tracker> trackers,
             Settings settings)
    : client_(client),
      watcher_(watcher),
      trackers_(trackers),
      settings_(std::move(settings)),
      uploader_(client, agent, settings_.origin),
      drained_at_(Now()),
      // Most short jobs have ended by then.
      next_check_(Now() + 1s),
      next_background_(Now() + kQuietTime),
      started_at_(Now()) {}

std::string Saver::StatePath(const Tracker& tracker, std::string_view kind) const {
  return Format("{}/.{}-{}", settings_.origin.user_dir, kind, static_cast<int>(tracker.area()));
}

// Without these files, a process that takes over finds everything changed, which loses nothing.
void Saver::RecordBaseline() const {
  for (const Tracker& tracker : trackers_) {
    const std::string state = tracker.Export(false).SerializeAsString();
    // An earlier attempt may have run in this directory.
    for (const std::string_view kind : {"baseline", "saved"}) unlink(StatePath(tracker, kind).c_str());
    if (!state.empty()) (void)WriteFile(StatePath(tracker, "baseline"), state);
  }
}

void Saver::TakeOver() {
  for (Tracker& tracker : trackers_) {
    for (const std::string_view kind : {"baseline", "saved"}) {
      const auto bytes = ReadFile(StatePath(tracker, kind), INT_MAX);
      if (pb::TrackedArea state; bytes.ok() && state.ParseFromString(*bytes)) tracker.Import(state);
    }
    tracker.Scan("", 0ms);
  }
  next_check_ = Now();
  has_saved_ = true;
}

bool Saver::HasMissedRestore() const {
  const auto told = ReadFile(client_.endpoint().address_file, 4096);
  return told.ok() && (is_superseded_ || !told->ends_with(Format("\n{}\n", epoch_)));
}

void Saver::LookAtScheduler() {
  const auto cluster = client_.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest());
  if (!cluster.ok()) return Complain(cluster.error());
  is_superseded_ = false;
  is_scheduler_full_ = !cluster->trouble().empty();
  if (!is_scheduler_full_ && std::exchange(awaits_room_, false)) {
    for (Tracker& tracker : trackers_) tracker.SaveHeldAgain();
    next_check_ = Now();
  }
  if (cluster->epoch() == epoch_) return;
  if (const Status marked = SaveAllAgain(); !marked.ok()) return Complain(marked.error());
  epoch_ = cluster->epoch();
}

Status Saver::SaveAllAgain() {
  pb::GetStartingFilesRequest request;
  request.set_only_saved(true);
  MUSTER_ASSIGN(const auto saved, client_.Call<pb::StartingFiles>("GetStartingFiles", request));
  for (Tracker& tracker : trackers_) {
    const auto stored = client::ReadTree(client_, std::to_string(settings_.job),
                                         saves::TreeOf(saved.files(), tracker.area()));
    if (!IsMissing(stored)) MUSTER_TRY(stored);
    tracker.SaveAllAgain(stored.ok() ? saves::AsSeenBy(settings_.position, *stored) : trees::Entries(),
                         settings_.position, settings_.in_gang);
  }
  settings_.on_restore();
  offer_.reset();
  round_.Clear();
  owes_whole_save_ = true;
  next_check_ = next_round_ = Now();
  return {};
}

void Saver::Serve(std::span<pollfd> watched) {
  std::vector<pollfd> all(watched.begin(), watched.end());
  all.push_back({listener_.fd(), POLLIN, 0});
  const bool polls = std::ranges::any_of(trackers_, &Tracker::polls);
  const Millis deadline =
      is_superseded_ ? next_look_
                     : std::min({next_check_, next_search_, next_look_, polls ? next_poll_ : kNever});
  const auto wait = [&](Millis until) {
    return poll(all.data(), all.size(),
                static_cast<int>(std::clamp<int64_t>((until - Now()).count(), 0, INT_MAX))) > 0;
  };
  if (!wait(std::min(deadline, drained_at_ + kEventPause))) {
    all.push_back({watcher_.fd(), POLLIN, 0});
    if (!wait(0ms)) {
      wait(deadline);
      drained_at_ = Now();
    }
  }
  std::copy_n(all.begin(), watched.size(), watched.begin());
  Drain();
  if (Now() >= next_look_) {
    if (awaits_room_ || HasMissedRestore()) LookAtScheduler();
    next_look_ = Now() + kLookInterval;
  }
  // An order may be for the end, which must not wait behind a new save.
  if (is_superseded_ || std::ranges::any_of(watched, [](const pollfd& each) { return each.revents != 0; })) {
    if (is_superseded_) listener_.TakeNews();
    return;
  }
  SaveRenamed();
  if (listener_.TakeNews()) {
    Join({});
    next_check_ = Now();
  }
  // A job that writes only through mappings gives no event that would begin a save.
  if (const Millis start = Now(); start >= next_search_) {
    if (start >= next_mapped_) FindMappedFiles(trackers_);
    next_search_ = Now() + std::max(settings_.interval, 2 * kIdleRatio * (Now() - start));
    next_check_ = Now();
  }
  if (Now() >= next_check_) Check();
}

void Saver::Drain() {
  const Millis since = std::exchange(drained_at_, Now());
  bool has_events = false;
  const bool is_complete = watcher_.Drain([&](const DirWatcher::Event& event) {
    has_events = true;
    std::ranges::find(trackers_, event.area, &Tracker::area)->OnEvent(event, since);
  });
  for (Tracker& tracker : trackers_) {
    if (!is_complete) tracker.Scan("", since);
  }
  if (const Millis start = Now(); start >= next_poll_ && std::ranges::any_of(trackers_, &Tracker::polls)) {
    for (Tracker& tracker : trackers_) tracker.ScanPolled(0ms);
    next_poll_ = Now() + std::max<Millis>(1s, kIdleRatio * (Now() - start));
    has_events = true;
  }
  if (has_events && next_check_ == kNever) next_check_ = Now() + 1s;
}

// A checkpoint's directory is whole only at the end of its burst, so a rename in a new one waits for that, or
// for a rename outside, such as that of a file `latest` which names it.
void Saver::SaveRenamed() {
  const auto tracker = std::ranges::find(trackers_, pb::Area::CHECKPOINT, &Tracker::area);
  for (Tracker& other : trackers_) {
    if (other.area() != pb::Area::CHECKPOINT) other.renamed().clear();
  }
  if (tracker == trackers_.end() || tracker->renamed().empty() || owes_whole_save_) return;
  std::set<std::string> names;
  const auto changed_at = [&](const std::string& path) {
    const auto status = tracker->Stat(path);
    return status ? NanosOf(status->st_ctim) : INT64_MAX;
  };
  int64_t newest = 0;
  std::erase_if(tracker->renamed(), [&](const std::string& path) {
    const auto activity = tracker->activity().find(path);
    if (activity == tracker->activity().end() || !activity->second.is_renamed || !tracker->Stat(path) ||
        (activity->second.renames == 1 && !NewDirAbove(*tracker, path).empty())) {
      return true;
    }
    if (!IsAllClosed(*tracker, path)) return false;
    newest = std::max(newest, changed_at(path));
    return names.insert(path).second;
  });
  if (names.empty()) return;
  const size_t renames = names.size();
  for (const auto& [path, activity] : tracker->activity()) {
    if (!activity.unsaved_since || (!activity.is_renamed && !activity.may_be_renamed) ||
        changed_at(path) > newest)
      continue;
    const std::string dir = NewDirAbove(*tracker, path);
    if (!dir.empty() && !names.contains(dir) && IsAllClosed(*tracker, dir)) names.insert(dir);
  }
  const auto chosen = [&](saves::Area area, const std::string& path) {
    for (std::string at = path; area == pb::Area::CHECKPOINT && !at.empty(); at = saves::ParentOf(at)) {
      if (names.contains(at)) return true;
    }
    return false;
  };
  // What fails is tried again by the next round.
  if (const Status saved = SaveAlone(chosen, names.size() == renames); !saved.ok() && !IsWorthRetrying(saved))
    Complain(saved.error());
  // The deletion of an older checkpoint may have waited for this one.
  for (auto& [path, activity] : tracker->activity()) activity.is_held_back = false;
  next_check_ = std::min(next_check_, Now() + 1s);
}

void Saver::Check() {
  const Millis start = Now();
  if (settings_.in_gang) listener_.Start(client_.endpoint(), settings_.position);
  // The listener misses a round that opens and is void between two of its requests.
  if (offer_ && start >= next_round_) {
    next_round_ = start + kQuietTime;
    Join({});
  }
  CountBlockedBurst(trackers_);
  const Pace pace = MeasurePace(trackers_, settings_.interval);
  const Millis soonest = Now() + kIdleRatio / 4 * (Now() - start);
  const bool is_busy = pace.unsaved_since || pace.background_since || owes_round_ || offer_ ||
                       (settings_.in_gang && listener_.fd() < 0);
  next_check_ = is_busy ? std::max(Now() + 1s, soonest) : kNever;
  if (round_.open() == 0 && !offer_) OpenIfDue(pace);
  if (round_.open() != 0 && round_.open() != answered_) Answer(pace);
}

void Saver::OpenIfDue(const Pace& pace) {
  const Millis now = Now();
  if (!pace.unsaved_since && !owes_round_ && !(pace.background_since && now >= next_background_)) return;
  const Millis waited = now - pace.unsaved_since.value_or(now);
  uint32_t urgency = std::min(static_cast<uint32_t>(waited / settings_.interval), kMaxUrgency);
  const Millis due = std::max(pace.QuietFrom(urgency), next_round_);
  std::string block = now < pace.QuietFrom(urgency) ? Quoted(pace.last_path) + " keeps changing" : "";
  if (now >= due) block = FindHalfWritten(trackers_, pace, urgency, settings_.interval);
  if (now < due || !block.empty()) {
    if (now < due || urgency > 0) next_check_ = std::min(next_check_, std::max(due, now + 100ms));
    if (!block.empty() && waited > 2 * kQuietTime) ReportBlock(block);
    return;
  }
  owes_round_ = false;
  next_round_ = now + kQuietTime;
  pb::JoinRoundRequest request;
  request.set_open_with_urgency(urgency);
  Join(request);
}

void Saver::Answer(const Pace& pace) {
  const uint32_t urgency = round_.urgency();
  const Millis start = Now();
  // The moment of a round without urgency is that of its opening, so that it is the same for all replicas.
  std::string block = pace.QuietFrom(urgency) > (urgency == 0 ? round_opened_ : start)
                          ? Quoted(pace.last_path) + " keeps changing"
                          : FindHalfWritten(trackers_, pace, urgency, settings_.interval);
  if (block.empty()) {
    if (start >= next_mapped_) FindMappedFiles(trackers_);
    Capture capture(trackers_, Capture::Moment::kQuiet);
    // The listing took time, in which the program may have begun to write.
    next_poll_ = {};
    Drain();
    const Pace after = MeasurePace(trackers_, settings_.interval);
    const bool is_still = after.QuietFrom(urgency) <= std::max(pace.QuietFrom(urgency), start) &&
                          std::ranges::none_of(trackers_, [&](Tracker& tracker) {
                            return std::ranges::any_of(capture.changes(tracker.area()), [](const auto& each) {
                              return each.second.was_open && !each.second.is_background;
                            });
                          });
    Request request;
    request.set_round(round_.open());
    Status sent = is_still ? capture.Hash([](uint64_t, uint64_t) {})
                           : Error{ErrorCode::kConflict, Quoted(after.last_path) + " keeps changing"};
    if (sent.ok()) {
      answered_ = round_.open();
      offer_.emplace(Offer{answered_, std::move(capture)});
      sent = Send(offer_->capture, request);
    }
    next_background_ =
        Now() + std::max(std::clamp((Now() - started_at_) / 10, settings_.interval / 12, settings_.interval),
                         kIdleRatio / 2 * (Now() - start));
    if (sent.ok()) return Learn(round_);
    if (offer_ && IsWorthRetrying(sent)) LeaveOutMapped();
    offer_.reset();
    answered_ = 0;
    block = sent.error().message;
    if (!IsWorthRetrying(sent)) {
      Complain(sent.error());
      next_round_ = Now() + settings_.interval / 2;
      return Decline(block);
    }
  }
  if (urgency == 0 || Now() > round_opened_ + kUrgentPatience) return Decline(block);
  next_check_ = Now() + kEventPause;
}

// A large mapped file that never rests would make every save void, since it changes between two reads.
void Saver::LeaveOutMapped() {
  for (Tracker& tracker : trackers_) {
    for (auto& [path, activity] : tracker.activity()) {
      if (!activity.is_mapped || activity.is_deferred) continue;
      activity.is_deferred = true;
      next_mapped_ = Now() + settings_.interval;
      Complain({ErrorCode::kTooLarge,
                Quoted(path) +
                    " is mapped and changed while it was copied, so a save may have an older version of it"});
    }
  }
}

void Saver::Decline(const std::string& reason) {
  pb::JoinRoundRequest request;
  request.set_declines(answered_ = round_.open());
  request.set_blocked_by(reported_block_ = reason);
  owes_round_ = true;
  next_check_ = Now();
  Join(request);
}

void Saver::ReportBlock(const std::string& reason) {
  if (reason == reported_block_ || Now() < next_report_) return;
  next_report_ = Now() + 5 * kQuietTime;
  pb::JoinRoundRequest request;
  request.set_blocked_by(reported_block_ = reason);
  Join(request);
}

void Saver::Join(pb::JoinRoundRequest request) {
  request.set_position(settings_.position);
  const auto status = client_.Call<pb::RoundStatus>("JoinRound", request);
  if (!status.ok()) Complain(status.error());
  Learn(status.ok() ? *status : pb::RoundStatus());
}

void Saver::Learn(const pb::RoundStatus& status) {
  if (status.open() != 0) round_opened_ = Now() - Millis(status.age_ms());
  round_ = status;
  if (round_.open() != 0 && round_.open() != answered_) next_check_ = Now();
  if (!offer_ || round_.open() == offer_->round) return;
  if (round_.saved() == offer_->round) {
    Commit(offer_->capture);
    owes_whole_save_ = false;
    next_round_ = {};
  } else {
    // The replica that declined opens the next.
    next_round_ = Now() + std::min<Millis>(5s, settings_.interval);
  }
  offer_.reset();
  next_check_ = std::min(next_check_, Now() + kEventPause);
}

Status Saver::Send(Capture& capture, Request request, size_t room) {
  const trees::Meter meter = settings_.meter_for(capture.is_final() ? "saving its files" : "");
  MUSTER_ASSIGN(*request.mutable_changes(), uploader_.Send(capture, room, meter));
  if (!uploader_.shortage().empty() && !capture.is_final())
    Complain({ErrorCode::kTooLarge,
              "some files are saved only on " + settings_.origin.node + ": " + uploader_.shortage()});
  if (!uploader_.shortage().empty() && !capture.is_final()) {
    const auto cluster = client_.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest());
    awaits_room_ |= cluster.ok() && !cluster->trouble().empty();
  }
  if (!capture.is_final()) ReportCheckpointTime();
  request.set_epoch(epoch_);
  request.set_position(settings_.position);
  if (!capture.is_final()) capture.MarkOffered();
  MUSTER_ASSIGN(round_, client_.Call<pb::RoundStatus>("SaveFiles", request));
  reported_block_.clear();
  return {};
}

// Each report rewrites the job's record.
void Saver::ReportCheckpointTime() {
  const std::optional<Millis> took = MeasureCheckpoint(trackers_);
  if (!took || std::chrono::abs(*took - reported_checkpoint_time_) <= reported_checkpoint_time_ / 4 + 100ms)
    return;
  settings_.on_checkpoint_time(reported_checkpoint_time_ = *took);
}

Status Saver::SaveAlone(const Capture::Choice& chosen, bool is_whole) {
  Capture capture(trackers_, Capture::Moment::kOnRequest, chosen);
  MUSTER_TRY(capture.Hash([](uint64_t, uint64_t) {}));
  if (capture.empty() && chosen) return {};
  Request request;
  request.set_kind(Request::NOW);
  request.set_is_whole(is_whole);
  MUSTER_TRY(Send(capture, request));
  // An earlier offer has been saved by now or is void, and is settled first since this save lies over it.
  Learn(round_);
  Commit(capture);
  if (!chosen) owes_whole_save_ = false;
  return {};
}

Status Saver::SaveNow() {
  Status saved;
  for (int tries = 0; tries == 0 || (tries < kTries && IsWorthRetrying(saved)); ++tries) {
    if (tries > 0 || HasMissedRestore()) LookAtScheduler();
    Drain();
    // A write through a mapping gives no event.
    for (Tracker& tracker : trackers_) tracker.Scan("", 0ms);
    saved = SaveAlone({}, true);
  }
  MUSTER_TRY(saved);
  for (const Tracker& tracker : trackers_) {
    if (!tracker.Trouble().empty())
      return Error{ErrorCode::kFailed, "not all files are saved: " + tracker.Trouble()};
  }
  if (uploader_.shortage().empty()) return {};
  return Error{ErrorCode::kTooLarge, "some files are only on this node: " + uploader_.shortage()};
}

void Saver::Commit(Capture& capture) {
  if (capture.empty()) return;
  capture.Commit();
  has_saved_ = true;
  for (const Tracker& tracker : trackers_) {
    if (!capture.changes(tracker.area()).empty() && !capture.is_final())
      (void)WriteFile(StatePath(tracker, "saved"), tracker.Export(true).SerializeAsString());
  }
  if (!capture.is_final()) uploader_.DropOldCopies(trackers_);
}

pb::StageReport::Finished Saver::Finish(const pb::StageOrder::Finish& end) {
  next_poll_ = {};
  Drain();
  // Before the node's copy goes, the scheduler must still have the earlier saves, and room for the last.
  const auto has_changes = [](Tracker& tracker) { return !tracker.activity().empty(); };
  if (has_saved_ || HasMissedRestore() || std::ranges::any_of(trackers_, has_changes)) LookAtScheduler();
  for (const Millis until = Now() + kRoomPatience; is_scheduler_full_ && !is_superseded_ && Now() < until;
       LookAtScheduler())
    std::this_thread::sleep_for(500ms);
  // All that a restored scheduler may have lost stays on the node.
  if (is_superseded_ && HasMissedRestore()) {
    for (Tracker& tracker : trackers_) tracker.SaveAllAgain({}, settings_.position, false);
  }
  if (!is_superseded_) SaveRenamed();
  MeasurePace(trackers_, settings_.interval);
  for (Tracker& tracker : trackers_) tracker.MakeReadable();
  const bool succeeded = end.succeeded() && end.killed_ms() == 0 && !end.failed_when_stopped();
  pb::StageReport::Finished finished;
  Request request;
  request.set_kind(Request::FINAL);
  std::optional<Capture> capture;
  Status sent;
  JudgedEnding judged;
  size_t room = SaveUploader::kUsualRoom;
  for (int tries = 1;; ++tries) {
    capture.emplace(trackers_, succeeded ? Capture::Moment::kSuccess : Capture::Moment::kEnd);
    sent = capture->Hash(settings_.meter_for("reading its files"));
    if (sent.ok()) judged = JudgeEnding(trackers_, *capture, end, settings_.in_gang);
    if (sent.ok() && !capture->empty()) sent = Send(*capture, request, room);
    // Together with its peers' files, its own are too many for one tree.
    const bool is_crowded = !sent.ok() && sent.error().code == ErrorCode::kTooLarge && room > 0;
    if (is_crowded) room /= 8;
    if (!is_crowded && (tries >= kTries || !IsWorthRetrying(sent))) break;
    LookAtScheduler();
    Drain();
  }
  // A pipe or a later command can hide that the writer was killed.
  if (succeeded && !judged.cut_short.empty())
    settings_.note(Quoted(judged.cut_short) + " is cut short: its writer may have failed unnoticed");
  *finished.mutable_ending() = judged.ending;
  finished.mutable_ending()->set_delivered(sent.ok());
  std::string trouble = sent.ok() ? (capture->empty() ? "" : uploader_.shortage()) : sent.error().Line();
  if (sent.ok()) {
    Commit(*capture);
    capture.emplace(trackers_, Capture::Moment::kEnd, [](saves::Area, const std::string&) { return false; });
  }
  finished.set_saved(!uploader_.KeepUnsaved(*capture));
  if (finished.saved()) return finished;
  // This node has the only copies now.
  (void)SyncFileSystem(settings_.origin.user_dir);
  bool is_listed = sent.ok();
  for (const Tracker& tracker : trackers_) {
    if (!tracker.Trouble().empty()) trouble = "not all files are saved: " + tracker.Trouble();
    is_listed &= tracker.Trouble().empty();
  }
  if (trouble.empty()) return finished;
  finished.set_trouble(trouble);
  settings_.note(Format("files stay on {}, where `muster {}` finds them: {}", settings_.origin.node,
                        is_listed ? "pull" : "show", trouble));
  return finished;
}

void Saver::Complain(const Error& error) {
  is_superseded_ |= error.code == ErrorCode::kDenied || error.code == ErrorCode::kUnauthenticated;
  const std::string text =
      error.code == ErrorCode::kTooLarge ? error.Line() : "its files are not saved: " + error.Line();
  // The numbers in it differ from one save to the next.
  if (std::exchange(complaint_, saves::WithoutNumbers(text)) != saves::WithoutNumbers(text))
    settings_.note(text);
}

}  // namespace muster::saving

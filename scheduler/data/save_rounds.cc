#include "scheduler/data/save_rounds.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "scheduler/core/verdict.h"

namespace muster::scheduler {
namespace {

constexpr Millis kLongestRoundWait = std::chrono::seconds(20);
constexpr uint32_t kMaxUrgency = 3;
constexpr size_t kMaxBlockWidth = 300;

Blobs::Trees TreesIn(const std::string& user, const pb::FileSet& changes) {
  std::vector<std::string> trees = {changes.workspace(), changes.checkpoint(), changes.output()};
  std::erase(trees, "");
  return Blobs::TreesOf(user, trees);
}

pb::FileState::Final PartOf(uint32_t position, const pb::FileSet& changes) {
  pb::FileState::Final part;
  part.set_position(position);
  for (const saves::Area area : saves::kAreas)
    saves::SetTree(*part.mutable_changes(), area, saves::TreeOf(changes, area));
  return part;
}

}  // namespace

SaveRounds::SaveRounds(net::Executor& loop, Engine& engine, Blobs& blobs, SaveMerger& merger)
    : loop_(loop), engine_(engine), blobs_(blobs), merger_(merger), random_(loop_.NewSeed()) {
  engine.Observe([this](const Committed&, const core::Effects& effects) {
    for (const pb::Record& record : effects.records) {
      const uint64_t id = record.has_removal() ? record.removal().job() : record.job().id();
      if (!gangs_.contains(id)) continue;
      loop_.Post([this, id] {
        const auto gang = gangs_.find(id);
        if (gang == gangs_.end()) return;
        if (const pb::JobRecord* job = FindAttempt(engine_, id, gang->second.attempt_uid))
          return OnChange(*job);
        Close(id, gang->second);
        gangs_.erase(gang);
      });
    }
  });
}

Result<SaveRounds::Gang*> SaveRounds::Enter(const Caller& caller, uint32_t position) {
  const pb::JobRecord* job = FindAttempt(engine_, caller.job, caller.attempt_uid);
  if (job == nullptr || std::cmp_greater_equal(position, job->attempt().replicas_size()))
    return NotNewestAttempt();
  Gang& gang = gangs_[caller.job];
  if (gang.attempt_uid != caller.attempt_uid) {
    Close(caller.job, gang);
    gang = {caller.attempt_uid, job->user()};
  }
  return &gang;
}

Status SaveRounds::Join(const Caller& caller, const pb::JoinRoundRequest& request, const Reply& reply) {
  MUSTER_ASSIGN(Gang * gang, Enter(caller, request.position()));
  if (request.has_blocked_by())
    gang->blocks[request.position()] = Shorten(Printable(request.blocked_by()), kMaxBlockWidth);
  if (gang->round && gang->round->id == request.declines() && !gang->round->is_merging)
    Close(caller.job, *gang);
  if (request.has_open_with_urgency())
    Open(engine_.uncommitted().jobs.at(caller.job), *gang,
         std::min(request.open_with_urgency(), kMaxUrgency));
  if (!request.has_wait_while() || request.wait_while() != (gang->round ? gang->round->id : 0)) {
    Answer(caller.job, reply);
    return {};
  }
  Waiter& waiter = gang->waiters[request.position()];
  if (waiter.reply) Answer(caller.job, waiter.reply);
  waiter = {reply, std::make_unique<net::Timer>(loop_)};
  waiter.timeout->Start(kLongestRoundWait, [this, id = caller.job, position = request.position()] {
    Answer(id, gangs_.at(id).waiters.extract(position).mapped().reply);
  });
  return {};
}

Status SaveRounds::Save(const Caller& caller, const pb::SaveFilesRequest& request, const Reply& reply) {
  MUSTER_TRY(Enter(caller, request.position()));
  if (request.epoch() != 0 && request.epoch() != engine_.uncommitted().cluster.epoch())
    return Error{ErrorCode::kConflict, "the store was restored, so all files must be sent again"};
  if (!engine_.uncommitted().jobs.at(caller.job).files_dir().empty() &&
      (!request.changes().checkpoint().empty() || !request.changes().output().empty())) {
    return Invalid(Format("the checkpoint and outputs of job {} lie on a shared path", caller.job));
  }
  blobs_.Hold({caller.user, caller.job}, TreesIn(caller.user, request.changes()),
              [this, caller, request, reply](const Status& held) {
                held.ok() ? Take(caller, request, reply) : reply(held.error());
              });
  return {};
}

void SaveRounds::Take(const Caller& caller, const pb::SaveFilesRequest& request, const Reply& reply) {
  const SaveMerger::Done answer = [this, id = caller.job, reply](const Status& status) {
    status.ok() ? Answer(id, reply) : reply(status.error());
  };
  const SaveMerger::Done finish = [this, answer,
                                   trees = TreesIn(caller.user, request.changes())](const Status& status) {
    blobs_.Release(trees);
    answer(status);
  };
  const auto entered = Enter(caller, request.position());
  if (!entered.ok()) return finish(entered.error());
  Gang& gang = **entered;
  gang.blocks.erase(request.position());
  const bool is_open = gang.round && !gang.round->is_merging;
  const bool has_answered = is_open && gang.round->parts.contains(request.position());
  if (request.kind() == pb::SaveFilesRequest::ROUND) {
    if (!is_open || gang.round->id != request.round() || has_answered) return finish({});
    gang.round->parts[request.position()] = request.changes();
    return Conclude(engine_.uncommitted().jobs.at(caller.job), gang, answer);
  }
  // The round would undo a save made now, and cannot go on without a replica that has ended.
  const bool is_final = request.kind() == pb::SaveFilesRequest::FINAL;
  if (is_open && has_answered != is_final) Close(caller.job, gang);
  const auto merge = [now = loop_.WallMicros(), is_final, is_whole = request.is_whole(),
                      part = PartOf(request.position(), request.changes())](
                         blobs::TreeCache& trees, const pb::JobRecord& job, core::FilesMerged& merged) {
    blobs::SaveBuilder builder(trees, job.attempt(), merged.files, now);
    return is_final ? builder.AddFinal(part) : builder.AddSave({part}, is_whole);
  };
  merger_.Add(caller.job, caller.attempt_uid, merge, finish);
}

void SaveRounds::OnChange(const pb::JobRecord& job) {
  Gang& gang = gangs_.at(job.id());
  Conclude(job, gang, [](const Status&) {});
  // The files of a replica that has ended early are not to wait until another has changes.
  const auto ended = static_cast<int>(std::ranges::count_if(job.attempt().replicas(), core::HasEnded));
  if (job.files().finals().empty() || gang.round || gang.finals_offered == ended) return;
  Open(job, gang, 0);
  if (gang.round) gang.finals_offered = ended;
}

void SaveRounds::Open(const pb::JobRecord& job, Gang& gang, uint32_t urgency) {
  const auto has_ended_well = [&](const pb::FileState::Final& final) {
    return job.attempt().replicas(static_cast<int>(final.position())).state() == pb::Replica::SUCCEEDED;
  };
  const auto& finals = job.files().finals();
  if (gang.round || job.attempt().phase() != pb::Attempt::STARTED ||
      !std::ranges::all_of(finals, has_ended_well))
    return;
  gang.round = Round{random_() >> 1 | 1, loop_.Now(), urgency, {finals.begin(), finals.end()}};
  Wake(job.id(), gang);
}

void SaveRounds::Conclude(const pb::JobRecord& job, Gang& gang, const SaveMerger::Done& done) {
  if (!gang.round || gang.round->is_merging) return done({});
  Round& round = *gang.round;
  bool is_complete = true;
  for (int position = 0; position < job.attempt().replicas_size(); ++position) {
    const pb::Replica& replica = job.attempt().replicas(position);
    if (!replica.saves() || round.parts.contains(position)) continue;
    is_complete &= core::HasEnded(replica);
    if (!core::HasEnded(replica) || replica.files_ending().delivered()) continue;
    Close(job.id(), gang);
    return done({});
  }
  if (!is_complete) return done({});
  round.is_merging = true;
  const auto merge = [round, now = loop_.WallMicros()](blobs::TreeCache& trees, const pb::JobRecord& record,
                                                       core::FilesMerged& merged) {
    blobs::Parts parts = round.finals;
    for (const auto& [position, changes] : round.parts) parts.push_back(PartOf(position, changes));
    // Those that came since stay apart.
    merged.files.mutable_finals()->DeleteSubrange(
        0, std::min(static_cast<int>(round.finals.size()), merged.files.finals_size()));
    merged.files.set_round(round.id);
    return blobs::SaveBuilder(trees, record.attempt(), merged.files, now).AddSave(parts, false);
  };
  merger_.Add(job.id(), gang.attempt_uid, merge,
              [this, id = job.id(), round = round.id, done](const Status& merged) {
                if (const auto found = gangs_.find(id);
                    found != gangs_.end() && found->second.round && found->second.round->id == round) {
                  if (!merged.ok()) found->second.blocks[0] = Printable(merged.error().message);
                  Close(id, found->second);
                }
                done(merged);
              });
}

void SaveRounds::Close(uint64_t job, Gang& gang) {
  if (const std::optional<Round> round = std::exchange(gang.round, {})) {
    for (const auto& [position, changes] : round->parts) blobs_.Release(TreesIn(gang.user, changes));
  }
  Wake(job, gang);
}

void SaveRounds::Wake(uint64_t job, Gang& gang) {
  for (const auto& [position, waiter] : std::exchange(gang.waiters, {})) Answer(job, waiter.reply);
}

void SaveRounds::Answer(uint64_t job, const Reply& reply) {
  engine_.WhenCommitted([this, job, reply](const Committed& committed) {
    pb::RoundStatus status;
    if (const auto record = committed.state.jobs.find(job); record != committed.state.jobs.end())
      status.set_saved(record->second.files().round());
    if (const auto gang = gangs_.find(job); gang != gangs_.end() && gang->second.round) {
      status.set_open(gang->second.round->id);
      status.set_age_ms((loop_.Now() - gang->second.round->opened).count());
      status.set_urgency(gang->second.round->urgency);
    }
    reply(status);
  });
}

void SaveRounds::Annotate(pb::Job& job) const {
  const auto gang = gangs_.find(job.number());
  if (gang == gangs_.end() || job.state() != pb::JobState::RUNNING) return;
  for (const auto& [position, reason] : gang->second.blocks) {
    if (reason.empty() || std::cmp_greater_equal(position, job.replicas_size())) continue;
    return job.mutable_files()->set_blocked_by(
        Format("{}: {}", job.replicas(static_cast<int>(position)).name(), reason));
  }
}

}  // namespace muster::scheduler

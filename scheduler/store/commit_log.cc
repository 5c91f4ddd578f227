#include "scheduler/store/commit_log.h"

#include "common/base/format.h"
#include "scheduler/store/keys.h"

namespace muster::store {
namespace {

Error Diverged(const std::string& why) {
  return {ErrorCode::kConflict, why, "start this store again from a copy of the leader's"};
}

}  // namespace

Result<CommitLog> CommitLog::Open(Database& db, Listener listener) {
  CommitLog log(db, std::move(listener));
  MUSTER_ASSIGN(const std::vector<uint64_t> marks, ListNumbers(db, {kMarkPrefix}));
  if (marks.size() > 1) {
    return Error{ErrorCode::kFailed,
                 Format("the store is damaged: it lacks commit {}, but has later ones", marks[0] + 1),
                 "put its missing files back, or run `muster admin restore`"};
  }
  const auto position = Get<pb::LogPosition>(db, kPositionKey);
  if (!IsMissing(position)) {
    MUSTER_ASSIGN(log.position_, position);
    return log;
  }
  // The store is new, or its commits had no numbers yet.
  const auto cluster = Get<pb::ClusterRecord>(db, kClusterKey);
  if (IsMissing(cluster)) return log;
  MUSTER_TRY(cluster);
  log.position_.set_cluster(cluster->id());
  log.position_.set_epoch(cluster->epoch());
  return log;
}

Status CommitLog::Append(pb::Commit commit) {
  pb::LogPosition next = position_;
  next.MergeFrom(commit.position());
  next.set_index(position_.index() + 1);
  Put(commit, kPositionKey, next.SerializeAsString());
  // Each commit deletes the mark of the one before, so a commit that gets lost leaves a second mark.
  Delete(commit, kMarkPrefix + Number(position_.index()));
  Put(commit, kMarkPrefix + Number(next.index()), "");
  *commit.mutable_position() = std::move(next);
  return Write(commit);
}

Status CommitLog::Replay(const pb::Commit& commit) {
  const pb::LogPosition& offered = commit.position();
  // Before a cluster is founded, commits have neither its id nor an epoch.
  if (position_.epoch() != 0 && offered.epoch() != 0) {
    if (offered.cluster() != position_.cluster())
      return Diverged(Format("the commit is of cluster {}, not {}", offered.cluster(), position_.cluster()));
    if (offered.epoch() != position_.epoch())
      return Diverged(Format("the commit is of epoch {}, not {}", offered.epoch(), position_.epoch()));
  }
  if (offered.index() <= position_.index()) return {};
  if (offered.index() != position_.index() + 1)
    return Diverged(Format("commit {} cannot follow commit {}", offered.index(), position_.index()));
  if (offered.term() < position_.term())
    return Error{ErrorCode::kConflict, Format("the commit is of term {}, which has ended", offered.term())};
  return Write(commit);
}

Status CommitLog::Write(const pb::Commit& commit) {
  MUSTER_TRY(db_->Write(commit));
  position_ = commit.position();
  if (listener_) listener_(commit);
  return {};
}

void Put(pb::Commit& commit, std::string key, std::string value) {
  pb::Commit::Write& write = *commit.add_writes();
  write.set_key(std::move(key));
  write.set_value(std::move(value));
}

void Delete(pb::Commit& commit, std::string key) { commit.add_writes()->set_key(std::move(key)); }

}  // namespace muster::store

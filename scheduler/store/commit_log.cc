#include "scheduler/store/commit_log.h"

#include "common/base/format.h"
#include "scheduler/store/keys.h"

namespace muster::store {
namespace {

Error Diverged(const std::string& why) {
  return {ErrorCode::kConflict, why, "start this store again from a copy of the leader's"};
}

// False for a commit that is already in the history that ends at `last`.
Result<bool> ComesNext(const pb::LogPosition& last, const pb::LogPosition& offered) {
  // Before a cluster is founded, commits have neither its id nor an epoch.
  if (last.epoch() != 0 && offered.epoch() != 0) {
    if (offered.cluster() != last.cluster())
      return Diverged(Format("the commit is of cluster {}, not {}", offered.cluster(), last.cluster()));
    if (offered.epoch() != last.epoch())
      return Diverged(Format("the commit is of epoch {}, not {}", offered.epoch(), last.epoch()));
  }
  if (offered.index() <= last.index()) return false;
  if (offered.index() != last.index() + 1)
    return Diverged(Format("commit {} cannot follow commit {}", offered.index(), last.index()));
  if (offered.term() < last.term())
    return Error{ErrorCode::kConflict, Format("the commit is of term {}, which has ended", offered.term())};
  return true;
}

}  // namespace

Result<CommitLog> CommitLog::Open(Database& db) {
  CommitLog log(db);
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

void CommitLog::Lead(uint64_t term, Replicate replicate) {
  term_ = term;
  replicate_ = std::move(replicate);
}

Status CommitLog::Append(pb::Commit commit) {
  pb::LogPosition next = position_;
  next.MergeFrom(commit.position());
  next.set_index(position_.index() + 1);
  next.set_term(std::max(term_, position_.term()));
  Put(commit, kPositionKey, next.SerializeAsString());
  // Each commit deletes the mark of the one before, so a commit that gets lost leaves a second mark.
  Delete(commit, kMarkPrefix + Number(position_.index()));
  Put(commit, kMarkPrefix + Number(next.index()), "");
  *commit.mutable_position() = std::move(next);
  if (replicate_) MUSTER_TRY(replicate_(commit));
  return Write(std::move(commit));
}

Status CommitLog::Replay(std::vector<pb::Commit> commits) {
  pb::Commit all;
  *all.mutable_position() = position_;
  for (pb::Commit& commit : commits) {
    MUSTER_ASSIGN(const bool is_new, ComesNext(all.position(), commit.position()));
    if (!is_new) continue;
    *all.mutable_position() = commit.position();
    for (pb::Commit::Write& write : *commit.mutable_writes()) *all.add_writes() = std::move(write);
  }
  return all.writes().empty() ? Status() : Write(std::move(all));
}

Status CommitLog::Write(pb::Commit commit) {
  pb::LogPosition next = commit.position();
  MUSTER_TRY(db_->Write(std::move(commit)));
  position_ = std::move(next);
  return {};
}

void Put(pb::Commit& commit, std::string key, std::string value) {
  pb::Commit::Write& write = *commit.add_writes();
  write.set_key(std::move(key));
  write.set_value(std::move(value));
}

void Delete(pb::Commit& commit, std::string key) { commit.add_writes()->set_key(std::move(key)); }

}  // namespace muster::store

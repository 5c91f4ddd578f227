// Numbers every write to the store, so that the store's history is a log which another store can follow.
// The position of the newest commit is stored with that commit's writes. Use it from one thread.
#pragma once

#include "scheduler/store/database.h"

namespace muster::store {

class CommitLog {
 public:
  // Gets each commit before the database does, and returns once no later leader can miss it.
  using Replicate = std::function<Status(const pb::Commit&)>;

  // `db` must outlive the log.
  static Result<CommitLog> Open(Database& db);

  // Later appends are of `term`, and go through `replicate`.
  void Lead(uint64_t term, Replicate replicate);

  // Gives `commit` the next index, and writes it. The commit's position may name a new cluster id and epoch;
  // the other fields are filled in. After an error the outcome is unknown, so the process must exit.
  Status Append(pb::Commit commit);
  // Writes commits that another store has appended, all at once. Those that this store already has change
  // nothing. kConflict if they do not continue this store's history.
  Status Replay(std::vector<pb::Commit> commits);

  [[nodiscard]] const pb::LogPosition& position() const { return position_; }

 private:
  explicit CommitLog(Database& db) : db_(&db) {}
  Status Write(pb::Commit commit);

  Database* db_;
  Replicate replicate_;
  uint64_t term_ = 0;
  pb::LogPosition position_;
};

// Put and Delete add one write to `commit`.
void Put(pb::Commit& commit, std::string key, std::string value);
void Delete(pb::Commit& commit, std::string key);

}  // namespace muster::store

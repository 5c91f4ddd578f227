// Numbers every write to the store, so that the store's history is a log which another store can follow.
// The position of the newest commit is stored with that commit's writes. Use it from one thread.
#pragma once

#include "scheduler/store/database.h"

namespace muster::store {

class CommitLog {
 public:
  // Gets each commit once it is on disk.
  using Listener = std::function<void(const pb::Commit&)>;

  // `db` must outlive the log.
  static Result<CommitLog> Open(Database& db, Listener listener);

  // Gives `commit` the next index, and writes it. The commit's position may name a new cluster id and epoch;
  // the other fields are filled in. After an error the outcome is unknown, so the process must exit.
  Status Append(pb::Commit commit);
  // Writes a commit that another store has appended. A commit that this store already has changes nothing.
  // kConflict if the commit does not continue this store's history.
  Status Replay(const pb::Commit& commit);

  [[nodiscard]] const pb::LogPosition& position() const { return position_; }

 private:
  CommitLog(Database& db, Listener listener) : db_(&db), listener_(std::move(listener)) {}
  Status Write(const pb::Commit& commit);

  Database* db_;
  Listener listener_;
  pb::LogPosition position_;
};

// Put and Delete add one write to `commit`.
void Put(pb::Commit& commit, std::string key, std::string value);
void Delete(pb::Commit& commit, std::string key);

}  // namespace muster::store

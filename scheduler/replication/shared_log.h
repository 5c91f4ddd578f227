// The store's log in etcd, and the question of who may append to it. No clock is trusted: each write is a
// transaction that holds only within its writer's term. The keys are:
//
//   lead             A pb::Lead
//   term             The leader's term, or "none" once the leader has given up its place
//   beat             Written again and again by a leader that is alive
//   head             The index of the newest commit
//   log/INDEX/PIECE  A commit: compressed, encrypted with the store's key, and cut into pieces
//
// Thread-safe, but only one thread may append. The calls block. Those for a leader fail with kConflict once
// its term has ended. After any failure of theirs the outcome is unknown, so the caller must stop leading.
#pragma once

#include <mutex>

#include "proto/store.pb.h"
#include "scheduler/replication/etcd.h"

namespace muster::replication {

class SharedLog {
 public:
  // What etcd had at one moment.
  struct View {
    pb::Lead lead;
    // 0 if no cluster has been founded in this etcd.
    int64_t lead_revision = 0;
    int64_t beat_revision = 0;
    uint64_t head = 0;
    // The next few after the index that was asked for.
    std::vector<pb::Commit> commits;
    // The next commit has been trimmed away.
    bool is_trimmed = false;
  };

  SharedLog(Etcd& etcd, std::string store_key) : etcd_(etcd), store_key_(std::move(store_key)) {}

  // Gives an empty etcd its first lead, and the index of the founder's newest commit. Leaves any other alone.
  Status Found(const pb::Lead& lead, uint64_t head, Millis patience);
  // Without `after` it reads no commits.
  Result<View> Look(std::optional<uint64_t> after, Millis patience, bool may_be_stale = false);
  // Begins the next term, with only `name` in sync, unless anything has been written since `seen`. The caller
  // must have all commits up to its head.
  Result<bool> TakeOver(const View& seen, const std::string& name, const std::string& disk);

  [[nodiscard]] uint64_t term() const { return term_; }
  // Returns how many bytes it has put into etcd.
  Result<size_t> Append(const pb::Commit& commit);
  Status Beat();
  // Succeeds only if the term lasted until some moment within the call.
  Status Confirm();
  // A lead with a successor, or one that has ended, also ends the term.
  Status ChangeLead(const std::function<void(pb::Lead&)>& change);
  // Deletes the commits up to `index`, and etcd's history.
  Status Trim(uint64_t index);

 private:
  Result<pb::EtcdAnswer> RunInTerm(std::vector<Etcd::Operation> operations);
  // `pieces` has those that have been read already.
  Status ReadCommits(uint64_t after, google::protobuf::RepeatedPtrField<pb::EtcdAnswer::Entry> pieces,
                     Millis patience, bool may_be_stale, View& view);

  Etcd& etcd_;
  const std::string store_key_;
  uint64_t term_ = 0;
  std::mutex lead_mutex_;
  pb::Lead lead_;
  int64_t lead_revision_ = 0;
};

}  // namespace muster::replication

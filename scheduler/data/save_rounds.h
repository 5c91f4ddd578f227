// Save rounds. A round collects the file changes of all of a gang's replicas at one moment when none is
// writing, and has them merged into one save. Rounds are kept in memory only: after a restart of the
// scheduler, the replicas open another.
#pragma once

#include <map>
#include <random>

#include "proto/files_api.pb.h"
#include "scheduler/data/save_merger.h"

namespace muster::scheduler {

class SaveRounds {
 public:
  using Reply = std::function<void(Result<pb::RoundStatus>)>;

  SaveRounds(net::Executor& loop, Engine& engine, Blobs& blobs, SaveMerger& merger);

  // The JoinRound and SaveFiles methods, for the job whose token `caller` has. Each calls `reply` once,
  // unless it returns an error.
  Status Join(const Caller& caller, const pb::JoinRoundRequest& request, const Reply& reply);
  Status Save(const Caller& caller, const pb::SaveFilesRequest& request, const Reply& reply);
  // Adds to `job` what blocks its next save, if anything.
  void Annotate(pb::Job& job) const;

 private:
  struct Round {
    uint64_t id;
    Millis opened;
    uint32_t urgency;
    // The last changes of the replicas that had ended when the round opened.
    blobs::Parts finals;
    // The changes received so far, by replica position. Their trees are pinned in the blob store.
    std::map<uint32_t, pb::FileSet> parts = {};
    bool is_merging = false;
  };
  struct Waiter {
    Reply reply;
    std::unique_ptr<net::Timer> timeout;
  };
  struct Gang {
    std::string attempt_uid;
    std::string user;
    std::optional<Round> round = {};
    // By replica position: the long polls for a change of round, and what keeps each replica from saving.
    std::map<uint32_t, Waiter> waiters = {};
    std::map<uint32_t, std::string> blocks = {};
    // How many replicas had ended when a round was last opened for their files.
    int finals_offered = 0;
  };

  Result<Gang*> Enter(const Caller& caller, uint32_t position);
  void OnChange(const pb::JobRecord& job);
  void Open(const pb::JobRecord& job, Gang& gang, uint32_t urgency);
  // Handles a save whose trees are pinned. Replies, and releases the trees, now or later.
  void Take(const Caller& caller, const pb::SaveFilesRequest& request, const Reply& reply);
  // Merges the round if all replicas have answered, and closes it if one never can. Always calls `done`.
  void Conclude(const pb::JobRecord& job, Gang& gang, const SaveMerger::Done& done);
  void Close(uint64_t job, Gang& gang);
  void Wake(uint64_t job, Gang& gang);
  void Answer(uint64_t job, const Reply& reply);

  net::Executor& loop_;
  Engine& engine_;
  Blobs& blobs_;
  SaveMerger& merger_;
  std::map<uint64_t, Gang> gangs_;
  std::mt19937_64 random_;
};

}  // namespace muster::scheduler

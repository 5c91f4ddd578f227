// Collects the changes that a gang's replicas have at one quiet moment, and has them merged into a save.
// Rounds are only in memory: after a restart of the scheduler, the replicas open another.
#pragma once

#include <map>
#include <random>

#include "proto/files_api.pb.h"
#include "scheduler/data/save_merger.h"

namespace muster::server {

class SaveRounds {
 public:
  using Reply = std::function<void(Result<pb::RoundStatus>)>;

  SaveRounds(net::Executor& loop, Engine& engine, Blobs& blobs, SaveMerger& merger);

  // For the job whose token `caller` has. Each replies once, unless it returns an error.
  Status Join(const Caller& caller, const pb::JoinRoundRequest& request, const Reply& reply);
  Status Save(const Caller& caller, const pb::SaveFilesRequest& request, const Reply& reply);
  // Adds what blocks the job's next save.
  void Annotate(pb::Job& job) const;

 private:
  struct Round {
    uint64_t id;
    Millis opened;
    uint32_t urgency;
    // Of the replicas that had ended when it opened.
    blobs::Parts finals;
    // By position. The blob store holds their trees.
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
    // These two go by position.
    std::map<uint32_t, Waiter> waiters = {};
    std::map<uint32_t, std::string> blocks = {};
    // How many replicas had ended when a round was last opened for their files.
    int finals_offered = 0;
  };

  Result<Gang*> Enter(const Caller& caller, uint32_t position);
  void OnChange(const pb::JobRecord& job);
  void Open(const pb::JobRecord& job, Gang& gang, uint32_t urgency);
  // It replies, and releases the request's trees, now or later.
  void Take(const Caller& caller, const pb::SaveFilesRequest& request, const Reply& reply);
  // Merges the round if all have answered, and ends it if one cannot. `done` is called in any case.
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

}  // namespace muster::server

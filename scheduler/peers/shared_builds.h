// The ShareBuild method: one replica of a gang pulls its image, builds its environment or reads its bucket,
// and the others take that from its node. Leaders and results are in the job's record, or a restart of the
// scheduler would have two replicas build different things.
#pragma once

#include "proto/storage_api.pb.h"
#include "scheduler/peers/prefetcher.h"

namespace muster::scheduler {

class SharedBuilds {
 public:
  using Reply = std::function<void(Result<pb::SharedBuild>)>;

  SharedBuilds(net::Executor& loop, Engine& engine, const BlobNodes& nodes, const Prefetcher& prefetcher)
      : loop_(loop), engine_(engine), nodes_(nodes), prefetcher_(prefetcher), timer_(loop) {}

  // Calls `reply` once, unless it returns an error.
  Status Share(const Caller& caller, const pb::ShareBuildRequest& request, const Reply& reply);

 private:
  struct Member {
    std::string key;
    std::set<std::string> has;
    // Set while its request is held.
    Reply reply;
    Millis asked_at;
    size_t early_seen = 0;
  };
  struct Build {
    uint32_t leader = 0;
    std::optional<pb::BuildResult> result = {};
    std::set<uint32_t> readers = {};
    std::vector<std::string> early = {};
  };
  struct Topic {
    std::map<uint32_t, Member> members;
    // By key. Empty until all have asked.
    std::map<std::string, Build> builds;
  };
  struct Gang {
    // Tells one prefetch of a job from the next.
    int64_t placed_micros = 0;
    std::map<uint32_t, Topic> topics;
    // By position: the last topic that the replica has come to.
    std::map<uint32_t, uint32_t> reached;
  };

  [[nodiscard]] bool HaveAllAsked(const pb::JobRecord& job, const Gang& gang, uint32_t topic) const;
  // `identity` is empty until there is a result.
  [[nodiscard]] std::set<uint32_t> ReadersOf(const pb::JobRecord& job, const Topic& topic, uint32_t leader,
                                             const std::string& identity) const;
  static Gang LoadGang(const pb::JobRecord& job);
  void Record(const pb::JobRecord& job, uint32_t topic, const std::string& key, const Build& build);
  void TakeResult(const pb::JobRecord& job, Topic& topic, const pb::ShareBuildRequest& request);
  // Nothing, while the member's request is to be held.
  [[nodiscard]] std::optional<pb::SharedBuild> AnswerFor(const Topic& topic, uint32_t position) const;
  void AnswerIfDue(Topic& topic, uint32_t position) const;
  void AnswerAll(const pb::JobRecord& job, Gang& gang, uint32_t number);
  void LookLater();

  net::Executor& loop_;
  Engine& engine_;
  const BlobNodes& nodes_;
  const Prefetcher& prefetcher_;
  // By job and the uid of its attempt.
  std::map<std::pair<uint64_t, std::string>, Gang> gangs_;
  net::Timer timer_;
};

}  // namespace muster::scheduler

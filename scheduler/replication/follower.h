// What a scheduler with standbys does until it leads: it applies the log from etcd to its own store, and
// takes over when the leader falls silent. Its calls block.
#pragma once

#include "scheduler/replication/membership.h"
#include "scheduler/replication/shared_log.h"
#include "scheduler/replication/standing.h"
#include "scheduler/store/unfinished_jobs.h"

namespace muster::replication {

// A standby takes over after this long without a beat.
inline constexpr Millis kLongestSilence = std::chrono::seconds(1);

class Follower {
 public:
  // `store` is null if this host has none that opens. `leads_alone` tells whether a member answers as the
  // leader, whatever etcd says.
  Follower(const Config& config, const pb::Membership& membership, SharedLog& log, store::Store* store,
           Standing& standing, std::function<bool(const pb::Member&)> leads_alone)
      : config_(config),
        membership_(membership),
        log_(log),
        store_(store),
        standing_(standing),
        leads_alone_(std::move(leads_alone)) {}

  // Returns once this scheduler has taken over, with the unfinished jobs that its store then has.
  store::UnfinishedJobs Run();

 private:
  enum class Next { kWait, kLookAgain, kLead };

  // An error says why this scheduler cannot lead.
  Result<Next> Look();
  Status Apply(SharedLog::View& view);
  Status OnEnded(const pb::Lead& lead);
  [[nodiscard]] bool IsLeaderGone(const pb::Lead& lead) const;
  [[nodiscard]] Status CheckMayLead(const pb::Lead& lead) const;

  const Config& config_;
  const pb::Membership& membership_;
  SharedLog& log_;
  store::Store* store_;
  Standing& standing_;
  const std::function<bool(const pb::Member&)> leads_alone_;
  store::UnfinishedJobs jobs_;
  bool needs_store_ = store_ == nullptr;
  // The lead's revision, the beat's and the head, when they last changed, and whether they ever have.
  std::optional<std::tuple<int64_t, int64_t, uint64_t>> last_seen_;
  Millis changed_at_{};
  bool has_seen_a_leader_ = false;
  // The leader has gone on alone. Requests are still passed on to it.
  bool has_ended_ = false;
  // Since then etcd has answered each call promptly.
  Millis readable_since_{};
};

}  // namespace muster::replication

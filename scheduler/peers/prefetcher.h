// Has the nodes that the policy keeps for a waiting job fetch its data, image and environment meanwhile. Each
// gets an order like that for a replica, with which its stager only fills the caches.
#pragma once

#include "scheduler/peers/blob_nodes.h"

namespace muster::scheduler {

class Prefetcher {
 public:
  Prefetcher(net::Executor& loop, Engine& engine, BlobNodes& nodes);

  // The job whose token the caller has, with the attempt that the token is for. That may be a made-up one for
  // a prefetch. Null if there is none any longer.
  [[nodiscard]] const pb::JobRecord* GangOf(uint64_t job, const std::string& attempt_uid) const;

 private:
  struct Prefetch {
    pb::JobRecord job;
    std::set<std::string> nodes;
    Millis began;
  };

  void LookLater();
  void Look();
  void Begin(const pb::JobRecord& job, const std::vector<std::string>& nodes);
  void End(uint64_t job);

  net::Executor& loop_;
  Engine& engine_;
  BlobNodes& nodes_;
  std::map<uint64_t, Prefetch> prefetches_;
  bool is_due_ = false;
  net::Timer timer_;
};

}  // namespace muster::scheduler

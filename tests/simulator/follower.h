// A second store that gets the leader's commits late, and some of them twice. It must come to equal the
// leader.
#pragma once

#include <optional>

#include "scheduler/store/commit_log.h"
#include "tests/simulator/memory_database.h"
#include "tests/simulator/timeline.h"

namespace muster::sim {

class Follower {
 public:
  // `leader` has the leader's contents.
  Follower(Timeline& time, const Contents& leader) : time_(time), leader_(leader) { StartFrom({}); }

  // The leader has just written `commit`.
  void Ship(const pb::Commit& commit);
  // Replays what is still under way, and compares the two stores.
  void CheckEqual();

 private:
  void StartFrom(Contents copy);
  void ReplayUntil(size_t count);

  Timeline& time_;
  const Contents& leader_;
  Contents contents_;
  MemoryDatabase db_{contents_};
  std::optional<store::CommitLog> log_;
  // The commits since the last copy, serialized, and how many of them the follower has.
  std::vector<std::string> shipped_;
  size_t replayed_ = 0;
  uint64_t epoch_ = 0;
};

}  // namespace muster::sim

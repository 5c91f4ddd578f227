// Learns how long each user's jobs really run.
#pragma once

#include <string>
#include <unordered_map>

#include "common/base/units.h"
#include "proto/job.pb.h"

namespace muster::policy {

// Jobs are of one *kind* if they have the same user, time limit and size. Those of a kind that also have the
// same name, digits aside, form a narrower kind, whose history counts first.
class RunTimes {
 public:
  // Stands for a kind.
  using Key = size_t;
  struct Keys {
    Key kind = 0;
    Key named_kind = 0;
  };

  // The most kinds that are remembered. Beyond that, only those of the newest runs are kept.
  static constexpr size_t kMaxKinds = 10'000;

  static Keys KeysOf(const std::string& user, const pb::JobSpec& spec);

  // Call for a job that ran to its end or to its time limit. A crash says nothing of the run that follows it.
  void Learn(const Keys& keys, Millis run_time);
  // How long such a job is expected to run: at most `limit`, which is also the answer without a history.
  [[nodiscard]] Millis Expect(const Keys& keys, Millis limit) const;
  [[nodiscard]] bool Knows(Key key) const { return by_key_.contains(key); }

 private:
  struct Kind {
    // A moving average of the logarithm of the run time in ms, so that one outlier moves it little.
    double log_ms = 0;
    // The value of `runs_` at its newest run.
    uint64_t last_run = 0;
  };

  std::unordered_map<Key, Kind> by_key_;
  uint64_t runs_ = 0;
};

}  // namespace muster::policy

// What a standby knows of itself and its leader, shared between its threads.
#pragma once

#include <functional>
#include <mutex>
#include <optional>

#include "common/base/units.h"
#include "proto/replication.pb.h"

namespace muster::replication {

class Standing {
 public:
  struct Facts {
    pb::StandbyState state;
    // The highest term that it has heard of. 0 until etcd has answered.
    uint64_t term = 0;
    // Empty while no leader beats.
    std::string leader;
    // When a leader last called, on the monotonic clock.
    std::optional<Millis> called_at;
  };

  [[nodiscard]] Facts Get() const {
    const std::scoped_lock lock(mutex_);
    return facts_;
  }

  void Change(const std::function<void(Facts&)>& change) {
    const std::scoped_lock lock(mutex_);
    change(facts_);
  }

 private:
  mutable std::mutex mutex_;
  Facts facts_;
};

}  // namespace muster::replication

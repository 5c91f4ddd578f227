// A stamp is a copy of the store's position in its log: cluster, epoch and index. One lies beside the logs
// and one among the blobs. They show a store that is missing or has gone back in time, on which the scheduler
// would issue job ids again and take users' files for garbage.
#pragma once

#include <optional>

#include "common/os/files.h"
#include "scheduler/config/config.h"
#include "scheduler/engine/engine.h"

namespace muster::scheduler {

// The stamp with the later position. Nullopt if both are missing or damaged.
std::optional<pb::LogPosition> LatestStamp(const Config& config);
Status WriteStamps(const Config& config, const pb::LogPosition& position);
// The highest job id that has logs, or 0.
uint64_t HighestLoggedJob(const Config& config);

// Fails, and says what to do, unless the state directory is new or its store is whole and as new as the rest.
// Changes no file.
Status CheckStoreIsCurrent(const Config& config);

// Keeps the stamps up to date while the scheduler runs. They are not synced, and never ahead of the store.
class Stamper {
 public:
  // WriteStamps must have made the files.
  Stamper(net::Executor& loop, Engine& engine, const Config& config);

 private:
  void StampBlobs();

  net::Executor& loop_;
  const Engine& engine_;
  const std::string blobs_stamp_;
  Fd stamp_;
  uint64_t stamped_index_ = 0;
  bool is_blobs_stamp_due_ = false;
  net::Timer timer_;
  // The blobs may lie on another disk, which may hang.
  net::Worker worker_{loop_};
};

}  // namespace muster::scheduler

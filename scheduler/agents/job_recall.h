// Checks the jobs' records that nodes hand back after a restore, and passes them to the core.
#pragma once

#include "scheduler/agents/agents.h"
#include "scheduler/data/blobs.h"

namespace muster::scheduler {

class JobRecall {
 public:
  JobRecall(Engine& engine, const Authority& authority, Agents& agents, Blobs& blobs);

 private:
  void Take(const std::string& node, const pb::RecalledJob& answer);
  // Whether the store allows the attempt to be the job's newest. Fills in `recalled.requeue`.
  bool FitsStore(core::Recalled& recalled) const;

  Engine& engine_;
  const Authority& authority_;
  Blobs& blobs_;
};

}  // namespace muster::scheduler

// A replica's TMPDIR and its own /dev/shm, which each attempt is to find as its setup has left them.
#pragma once

#include "nodeagent/stage/baseline.h"
#include "nodeagent/stage/stage_context.h"

namespace muster::stage {

class TemporaryDirs {
 public:
  // Call it after the setup.
  TemporaryDirs(const StageContext& context, const pb::ExecEnvironment& exec_env);

  // Removes what has been added since, except what a waiting interpreter has locked.
  Status Revert() const;

 private:
  std::vector<Baseline> baselines_;
};

}  // namespace muster::stage

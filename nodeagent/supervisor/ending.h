// Records how and when a replica's processes ended, so that the stager can judge whether they finished the
// files that they were writing.
#pragma once

#include "proto/supervisor.pb.h"

namespace muster::supervisor {

class Ending {
 public:
  // Notes that the replica begins to end, by an order (`was_told`) or by an exit. Only the first call counts.
  void OnStop(bool was_told);
  // Notes that a process was killed, as when the grace period runs out.
  void OnKill();
  void OnExit(const pb::Process& process);

  // `status` has the processes of step 0.
  [[nodiscard]] pb::StageOrder::Finish Describe(const pb::ReplicaStatus& status) const;

 private:
  pb::StageOrder::Finish finish_;
};

}  // namespace muster::supervisor

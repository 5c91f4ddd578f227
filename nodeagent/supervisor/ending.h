// How a replica's processes ended, as far as that tells whether they finished the files that they were
// writing.
#pragma once

#include "proto/supervisor.pb.h"

namespace muster::supervisor {

class Ending {
 public:
  void OnStop(bool was_told);
  // The grace has run out.
  void OnKill();
  void OnExit(const pb::Process& process);

  // `status` has the processes of step 0.
  [[nodiscard]] pb::StageOrder::Finish Describe(const pb::ReplicaStatus& status) const;

 private:
  pb::StageOrder::Finish finish_;
};

}  // namespace muster::supervisor

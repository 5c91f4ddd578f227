// Runs the jobs of `muster node test`, and collects what they measure.
#pragma once

#include "apiclient/client.h"
#include "client/qualify/outliers.h"

namespace muster::qualify {

struct TestOptions {
  // A Python with PyTorch, on the nodes or in the image.
  std::string python;
  // Keys of a spec for each job, such as "queue", with their values.
  std::map<std::string, std::string> keys = {};
  client::Deadline deadline = client::kNoDeadline;
};

// Tests each node's GPUs, and then the links between the nodes. Whatever could not be tested is a finding. On
// an error, a signal or the deadline, it cancels its jobs; the last two give kInterrupted.
Result<pb::NodeTest> RunTestJobs(client::Client& client, const NodesByName& nodes,
                                 const TestOptions& options);

}  // namespace muster::qualify

// Collects the facts about a cluster that `muster doctor` checks.
#pragma once

#include <map>

#include "apiclient/client.h"
#include "proto/doctor.pb.h"

namespace muster::doctor {

// Each node tests its connections to at most this many other nodes, spread evenly over the cluster.
inline constexpr size_t kPeersTried = 32;

struct Evidence {
  pb::Cluster cluster;
  std::vector<pb::Node> nodes;
  // The results of probing each node, by node name. Only an administrator gets `exams` and `scheduler_disk`.
  std::map<std::string, pb::ProbeResult> exams = {};
  std::optional<pb::ProbeResult::Disk> scheduler_disk = {};
  // Why the file store cannot be written to, if so.
  std::string file_store_trouble = {};
};

// Collects the facts about `nodes`, or about all nodes if that is empty. Checks the accounts of `users` or,
// if that is empty, of the caller and the users whom the scheduler knows.
Result<Evidence> Gather(client::Client& client, const std::vector<std::string>& nodes,
                        std::vector<std::string> users);

}  // namespace muster::doctor

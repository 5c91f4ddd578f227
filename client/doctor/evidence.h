#pragma once

#include <map>

#include "apiclient/client.h"
#include "proto/doctor.pb.h"

namespace muster::doctor {

// Each node tries so many of the others: in a larger cluster, a spread of them.
inline constexpr size_t kPeersTried = 32;

struct Evidence {
  pb::Cluster cluster;
  std::vector<pb::Node> nodes;
  // Only an administrator gets the rest. By node.
  std::map<std::string, pb::ExamResult> exams = {};
  std::optional<pb::ExamResult::Disk> scheduler_disk = {};
};

// With no `nodes`, of all. With no `users`, about the caller and those whom the scheduler knows.
Result<Evidence> Gather(client::Client& client, const std::vector<std::string>& nodes,
                        std::vector<std::string> users);

}  // namespace muster::doctor

// What a supervisor and the process that serves a step's MPI ranks agree on.
#pragma once

#include <string>
#include <string_view>

#include "common/base/format.h"
#include "common/base/text.h"
#include "proto/supervisor.pb.h"

namespace muster::supervisor {

inline constexpr std::string_view kPmiFlag = "--pmi";
// A file that holds the PmiPlan.
inline constexpr int kPmiPlanFd = 3;
// A pipe. A line on it is an error that ends the step.
inline constexpr int kPmiErrorFd = 4;
// A socket that listens on loopback, for the replica's ranks.
inline constexpr int kPmiRanksFd = 5;
// With TaskPeers.gathers: a socket that listens for the step's other replicas.
inline constexpr int kPmiPeersFd = 6;
// A file whose size is the number of ranks that others may still wait for. The server is killed as soon as
// the replica's last task has exited, so it could not report that task itself.
inline constexpr int kPmiUnfinishedFd = 7;

inline constexpr const char* kPmiLostRank = "an MPI rank has ended without MPI_Finalize";
inline constexpr const char* kPmixServerName = "muster-server";

// PMIx admits whoever knows this name, so it has a part of the key.
inline std::string PmixNamespace(const pb::Pmi& pmi) {
  return "muster." + pmi.key().substr(0, pmi.key().size() / 2);
}

// To PMIx each replica must be a host of its own, and it would cut a name off at the first dot.
inline std::string PmixHost(const std::string& node, uint32_t position, const pb::TaskPeers& peers) {
  return ReplaceAll(node, ".", "-") + (peers.some_share_a_host() ? Format("-{}", position) : "");
}

}  // namespace muster::supervisor

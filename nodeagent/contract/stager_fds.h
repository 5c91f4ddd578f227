// The flag and descriptors with which a supervisor starts its stager.
#pragma once

#include <string_view>

namespace muster::supervisor {

// A SOCK_SEQPACKET socket to the supervisor, for StageOrder and StageReport.
inline constexpr int kStageSocketFd = 3;
// A file that holds the StagePlan.
inline constexpr int kStagePlanFd = 4;
// The node's own directory that the workspace covers, if there is one.
inline constexpr int kStageOriginalFd = 5;
inline constexpr std::string_view kStageFlag = "--stage";

}  // namespace muster::supervisor

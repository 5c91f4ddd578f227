// How a supervisor starts its stager.
#pragma once

#include <string_view>

namespace muster::supervisor {

// The stager's descriptors: a SOCK_SEQPACKET socket, a file with its StagePlan and, if there is one, the
// node's own directory that the workspace covers.
inline constexpr int kStageSocketFd = 3;
inline constexpr int kStagePlanFd = 4;
inline constexpr int kStageOriginalFd = 5;
inline constexpr std::string_view kStageFlag = "--stage";

}  // namespace muster::supervisor

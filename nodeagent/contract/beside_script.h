// Where among a job's outputs the supervisor puts what the job wrote beside the copy of its script.
#pragma once

#include <string_view>

namespace muster::supervisor {

// The directory of the first replica. Those of the others add "-" and the replica's position.
inline constexpr std::string_view kBesideScriptDir = "beside-script";

}  // namespace muster::supervisor

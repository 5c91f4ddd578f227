// A file beside the configuration of a scheduler that has joined others. It outlasts the loss of the state
// directory, and then keeps the scheduler from founding a new cluster at a member's address.
#pragma once

#include <string>

namespace muster {

inline std::string MemberMark(const std::string& config_path) { return config_path + ".member"; }

inline constexpr const char* kMemberMarkText =
    "While this file exists, this host's scheduler founds no new cluster.\n";

}  // namespace muster

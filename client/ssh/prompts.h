#pragma once

namespace muster::ssh {

// The one question whose answer `muster` may have from a file.
inline constexpr const char* kSudoPrompt = "Password for sudo on the hosts: ";

}  // namespace muster::ssh

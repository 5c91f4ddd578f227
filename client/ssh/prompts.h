// The prompt that both `muster` and muster-ssh must know by its text.
#pragma once

namespace muster::ssh {

// `muster` answers this prompt from --sudo-password-file, if that was given.
inline constexpr const char* kSudoPrompt = "Password for sudo on the hosts: ";

}  // namespace muster::ssh

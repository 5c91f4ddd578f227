// Starts supervisors by forking an idle muster-supervisor process, the fork server. Loading the program anew
// for each replica would take as long as all the rest of a launch.
#pragma once

#include <span>

#include "common/os/process.h"

namespace muster::supervisor {

inline constexpr std::string_view kForkServerFlag = "--nursery";

// The agent's handle on the fork server. The server starts on first use, and exits when the agent does.
class ForkServer {
 public:
  explicit ForkServer(std::string program) : program_(std::move(program)) {}

  // Starts a supervisor for the replica directory `dir`, with `fds` as its descriptors from kControlFd on.
  // Returns its pid, or 0 if the fork server died during the request; the control socket then shows whether
  // the supervisor lives.
  Result<pid_t> Spawn(const std::string& dir, std::span<const int> fds);

 private:
  Status Start();

  std::string program_;
  Fd socket_;
};

// The fork server's main loop. Returns the replica's directory in each forked supervisor, and "" in the
// server once the agent has gone. `arguments` is the argv memory from kForkServerFlag on, which each
// supervisor overwrites so that `ps` shows its directory.
std::string RunForkServer(std::span<char> arguments);

}  // namespace muster::supervisor

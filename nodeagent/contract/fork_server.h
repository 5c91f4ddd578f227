// Supervisors are forked from one that has done nothing yet. To load the program anew for each would take
// as long as all the rest of a launch.
#pragma once

#include <span>

#include "common/os/process.h"

namespace muster::supervisor {

inline constexpr std::string_view kForkServerFlag = "--nursery";

// The agent's end. The process starts when it is first needed, and ends with the agent.
class ForkServer {
 public:
  explicit ForkServer(std::string program) : program_(std::move(program)) {}

  // As if the program were run for `dir`, with `fds` from kControlFd on. The pid is 0 if the nursery died
  // over it; whether the supervisor lives then shows on its socket.
  Result<pid_t> Spawn(const std::string& dir, std::span<const int> fds);

 private:
  Status Start();

  std::string program_;
  Fd socket_;
};

// The nursery's end. It returns the directory in each new supervisor, and nothing once the agent has gone.
// `arguments` is the memory of its flag and what follows, where a supervisor shows its directory.
std::string RunForkServer(std::span<char> arguments);

}  // namespace muster::supervisor

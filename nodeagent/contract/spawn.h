// Starting a process where a replica's belong: in its cgroup, as its user, in its container.
#pragma once

#include <functional>

#include "common/os/process.h"
#include "nodeagent/cgroups/cgroup.h"

namespace muster::supervisor {

struct Rights {
  uid_t uid;
  gid_t gid;
  std::vector<gid_t> groups;
};

// A replica's own view of the node's files.
struct Namespaces {
  // Only under an agent without root.
  Fd user;
  Fd mount;
  // The job's files cover a directory that is not its user's, so a setuid program must not trust what it
  // reads.
  bool forbids_setuid = false;

  Status Enter() const;
};

// What is null stays as the caller has it. A container takes the place of `namespaces`.
struct SpawnTarget {
  const cgroups::Cgroup* cgroup = nullptr;
  const Rights* rights = nullptr;
  const pb::ExecEnvironment* exec_env = nullptr;
  const Namespaces* namespaces = nullptr;
};

// What a shell would exit with after this error.
int LaunchExitCode(const Error& error);

// Runs `body` in a child, which leads a session of its own and dies if the caller does. Returns once the
// child has called exec, or is about to exit. The caller must have one thread.
Result<pid_t> Fork(const SpawnTarget& target, const std::function<Status()>& body);
// The same, and waits for it.
Status RunIn(const SpawnTarget& target, const std::function<Status()>& body);
// For a body. It looks the program up as a shell would, and returns only on failure.
Error Exec(std::vector<std::string> args, const Environment& environment, int output_fd, int error_fd);

}  // namespace muster::supervisor

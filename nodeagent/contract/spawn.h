// Starts a process in a replica's surroundings: its cgroup, its user, and its namespaces or container.
#pragma once

#include <functional>

#include "common/os/process.h"
#include "nodeagent/cgroups/cgroup.h"

namespace muster::supervisor {

// The user and groups that a process runs as.
struct Rights {
  uid_t uid;
  gid_t gid;
  std::vector<gid_t> groups;
};

// The namespaces that give a replica its own view of the node's files.
struct Namespaces {
  // A user namespace. Valid only if the agent does not run as root.
  Fd user;
  Fd mount;
  // Makes Enter set no_new_privs. Needed when the workspace covers a directory that the job's user does not
  // own, because a setuid program would trust the job's files there.
  bool forbids_setuid = false;

  Status Enter() const;
};

// Where a child runs. For each null field the child keeps what the caller has. If `exec_env` names a
// container, `namespaces` is ignored.
struct SpawnTarget {
  const cgroups::Cgroup* cgroup = nullptr;
  const Rights* rights = nullptr;
  const pb::ExecEnvironment* exec_env = nullptr;
  const Namespaces* namespaces = nullptr;
  // Unless -1, Fork waits only a second for the child, which may hang on a file server. A child that fails
  // later writes its error to this descriptor.
  int late_error_fd = -1;
  // Unless 0, the child's oom_score_adj.
  int oom_score = 0;
};

// Moves this process, which must have one thread and the job's rights, into the container of process `pid`.
Status EnterContainer(uint32_t pid);

// The exit code that a shell gives when a launch fails: 127 for kNotFound, else 126.
int LaunchExitCode(const Error& error);

// Runs `body` in a child, which leads a new session and is killed if the caller dies. Returns the pid once
// the child has called exec or `body` has succeeded; else returns the child's error. The caller's other
// threads must hold no lock that the child needs.
Result<pid_t> Fork(const SpawnTarget& target, const std::function<Status()>& body);
// Like Fork, but also waits for the child to exit.
Status RunIn(const SpawnTarget& target, const std::function<Status()>& body);
// Replaces the process with `args`; call it from a `body` of Fork. Looks the program up as a shell would, and
// returns only on failure. Makes a TMPDIR that is missing, or else sets it to /tmp.
Error Exec(std::vector<std::string> args, Environment environment, int output_fd, int error_fd);

}  // namespace muster::supervisor

// Stands in for ssh within a job, so that pdsh, rsync and launchers reach the job's other replicas.
#pragma once

#include <string>
#include <vector>

#include "common/base/result.h"

namespace muster::cli {

// `args` are ssh's. If their host is a replica, by its name, node or address, the command runs there as a
// step. Otherwise the process becomes the real ssh.
Result<int> RunPeerSsh(const std::vector<std::string>& args);
// Replaces this process with OpenSSH's ssh. Returns only on failure.
Error ExecSsh(std::vector<std::string> args);

}  // namespace muster::cli

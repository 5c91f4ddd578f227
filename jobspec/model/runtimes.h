// Runtimes. A runtime gives a framework's processes the environment variables with which they find their
// peers. Each is a pair of pure functions of the job's placement.
#pragma once

#include <array>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "proto/job.pb.h"

namespace muster::jobspec {

inline constexpr std::string_view kDefaultRuntime = "torch";
inline constexpr std::string_view kSlurmRuntime = "slurm";
inline constexpr std::string_view kRayRuntime = "ray";
inline constexpr std::string_view kReducerRuntime = "reducer";
// The name under which mpirun runs `muster` in place of ssh.
inline constexpr std::string_view kRemoteShell = "muster-rsh";
// In mpirun's host file, another replica's name is this prefix followed by the replica's position.
inline constexpr std::string_view kMpiHostPrefix = "muster-replica-";

// The names under which `muster` is one of Slurm's commands. client/CMakeLists.txt has them too.
inline constexpr auto kSlurmCommands =
    std::to_array<std::string_view>({"sacct", "sacctmgr", "salloc", "sattach", "sbatch", "scancel",
                                     "scontrol", "sinfo", "sprio", "squeue", "srun", "sshare", "sstat"});

using Variables = std::map<std::string, std::string>;

// One replica of an attempt, with the facts about its job that a runtime needs.
struct Member {
  uint64_t job;
  const pb::JobSpec& spec;
  const pb::Attempt& attempt;
  // The replica's index in `attempt.replicas()`.
  int position;
  std::string_view user = {};
  // For an element of an array. `array` is 0 for any other job.
  uint64_t array = 0;
  uint32_t array_index = 0;
  // The parent of the checkpoint and output directories, as the replica's processes see it.
  std::string files_dir = {};
};

struct RuntimeVariables {
  // For all of the replica's processes.
  Variables shared;
  // Like `shared`, but the submitter's environment overrides these variables.
  Variables defaults;
  // One for each of the replica's processes.
  std::vector<Variables> per_process;
  // Files to write into the replica's directory: name to content.
  Variables files = {};
  // Words to put before the job's command.
  std::vector<std::string> launcher = {};
};

struct Runtime {
  std::string_view name;
  std::string_view description;
  // How many ports the replica must reserve.
  uint32_t (*ports)(const Member&);
  // Adds the replica's variables. Called once all replicas have reserved their ports.
  void (*add_variables)(const Member&, RuntimeVariables&);
  // The job's command runs only in the first replica, and starts the other processes as steps, as mpirun and
  // srun do.
  bool runs_once = false;
  // The names, such as srun, under which the command runs `muster`. Each becomes a link to it.
  std::span<const std::string_view> links = {};
};

// "address:port", with brackets around an IPv6 address.
std::string HostAndPort(const std::string& address, const std::string& port);
// Expands `text` as Kubernetes does: $(NAME) becomes the variable's value if `variables` has it, and $$
// becomes $. Stops once the result is longer than kMaxArgumentBytes.
std::string ExpandReferences(std::string_view text, const Variables& variables);

// The host:port of each of the job's reducers, separated by commas. Empty if the job has none.
std::string ReducerAddresses(const Member& member);

std::span<const Runtime> Runtimes();
Status CheckRuntime(std::string_view name);
// `name` must have passed CheckRuntime.
const Runtime& FindRuntime(std::string_view name);

}  // namespace muster::jobspec

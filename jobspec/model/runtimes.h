// What a framework needs to find its peers: pure functions from a placement to variables.
#pragma once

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
inline constexpr std::string_view kReducerRuntime = "reducer";
inline constexpr std::string_view kRemoteShell = "muster-rsh";
// In mpirun's list of hosts, before a replica's position.
inline constexpr std::string_view kMpiHostPrefix = "muster-replica-";

using Variables = std::map<std::string, std::string>;

// One replica of an attempt.
struct Member {
  uint64_t job;
  const pb::JobSpec& spec;
  const pb::Attempt& attempt;
  int position;
  std::string_view user = {};
  // Of an element.
  uint64_t array = 0;
  uint32_t array_index = 0;
  // Has the checkpoint's and the outputs' directory, on its node.
  std::string files_dir = {};
};

struct RuntimeVariables {
  Variables shared;
  // They yield to the submitter's environment.
  Variables defaults;
  // One for each of the replica's processes.
  std::vector<Variables> per_process;
  // For the replica's directory, by name.
  Variables files = {};
};

struct Runtime {
  std::string_view name;
  std::string_view description;
  // How many ports the replica must reserve.
  uint32_t (*ports)(const Member&);
  // Once all replicas have their ports.
  void (*add_variables)(const Member&, RuntimeVariables&);
  // The command runs once, in the first replica, and starts the rest through steps.
  bool runs_once = false;
  // The names under which it calls `muster` for that.
  std::span<const std::string_view> links = {};
};

std::string HostAndPort(const std::string& address, const std::string& port);
// As Kubernetes does: $(NAME) becomes its value if it has one, and $$ becomes $. It stops just past the limit
// of an argument.
std::string ExpandReferences(std::string_view text, const Variables& variables);

// Separated by commas. Empty if the job has none.
std::string ReducerAddresses(const Member& member);

std::span<const Runtime> Runtimes();
Status CheckRuntime(std::string_view name);
// The name must have passed the check.
const Runtime& FindRuntime(std::string_view name);

}  // namespace muster::jobspec

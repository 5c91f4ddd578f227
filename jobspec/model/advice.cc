#include "jobspec/model/advice.h"

#include <algorithm>
#include <set>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"
#include "jobspec/model/gpus.h"
#include "jobspec/model/spec.h"

namespace muster::jobspec {
namespace {

// The programs and flags that a command mentions, also inside a string for the shell.
std::set<std::string> WordsOf(const pb::RoleSpec& role) {
  std::set<std::string> words;
  for (const std::string& argument : role.command()) {
    for (const std::string_view word : Split(argument, ' ')) {
      std::string bare = BaseName(Trim(word.substr(0, word.find('='))));
      std::ranges::replace(bare, '_', '-');
      words.insert(bare);
    }
  }
  return words;
}

void Check(const pb::JobSpec& spec, const pb::RoleSpec& role, std::vector<std::string>& warnings) {
  const uint64_t replicas = CountReplicas(spec);
  const bool has_leader = std::ranges::any_of(spec.roles(), &pb::RoleSpec::leader);
  const std::set<std::string> words = WordsOf(role);
  const bool torchrun = words.contains("torchrun") || words.contains("torch.distributed.run");
  const bool accelerate = words.contains("accelerate") && words.contains("launch");
  if ((torchrun || accelerate) && role.procs() > 1) {
    warnings.push_back(Format(
        "--procs {} starts the launcher {} times in each replica; drop --procs, or run python directly",
        role.procs(), role.procs()));
  }
  if (NamesMigDevice(role.gpu_type()) && role.gpus() * role.replicas() > 1)
    warnings.emplace_back(
        "NCCL does not work between MIG devices, and a process may see only one; ask for whole GPUs");
  if (role.gpu_share() > 0 && (SlotsOf(role) > 1 || (role.replicas() > 1 && !role.spread())))
    warnings.emplace_back(
        "its processes may share one GPU, which NCCL refuses; use Gloo, or ask for whole GPUs");
  if (role.image().ends_with(".sqsh") || role.image().ends_with(".sif")) {
    warnings.emplace_back("Podman cannot load .sqsh or .sif files; name the image in its registry");
  }
  if (role.runtime() == "torch" && replicas > 1 && (words.contains("mpirun") || words.contains("mpiexec"))) {
    warnings.emplace_back("each replica will start its own mpirun; use --runtime mpi");
  }
  if (role.runtime() == "tensorflow" && role.name() == "ps" && !role.service() && !has_leader) {
    warnings.emplace_back(
        "parameter servers never exit; mark the role ps as a `service`, and the chief as `leader`");
  }
  if (replicas == 1 || role.tasks() > 0) return;
  if (torchrun && words.contains("--standalone")) {
    warnings.emplace_back("with torchrun --standalone each replica trains alone; drop --standalone");
  } else if (torchrun && role.runtime() != "torch" && !words.contains("--nnodes")) {
    warnings.emplace_back(
        "outside the torch runtime a bare torchrun does not find its peers; use --runtime torch");
  }
  if (accelerate && !words.contains("--num-machines") && !words.contains("--config-file")) {
    warnings.emplace_back(
        "without --num_machines, accelerate launch trains alone on each replica; pass it, with "
        "--machine_rank $NODE_RANK --main_process_ip $MASTER_ADDR --main_process_port $MASTER_PORT");
  }
}

}  // namespace

std::vector<std::string> KnownMistakes(const pb::JobSpec& spec) {
  std::vector<std::string> warnings;
  for (const pb::RoleSpec& role : spec.roles()) Check(spec, role, warnings);
  if (spec.has_warning() && spec.time_limit_s() == 0)
    warnings.emplace_back("--signal comes before the time limit, and there is none; add --time");
  std::ranges::sort(warnings);
  warnings.erase(std::ranges::unique(warnings).begin(), warnings.end());
  return warnings;
}

}  // namespace muster::jobspec

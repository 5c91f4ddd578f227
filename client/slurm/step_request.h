// Builds the request for a step from srun's options and its job's SLURM_* variables.
#pragma once

#include "apiclient/client.h"
#include "jobspec/formats/slurm_options.h"

namespace muster::slurm {

struct SrunContext {
  // Those of one component of the step.
  jobspec::SlurmOptions options;
  // If the job is heterogeneous, only the component that the tasks are to run in, as a row of selection.h.
  pb::Job job;
  // srun's own environment, without the SLURM_* variables unless srun runs inside `job`.
  Environment environment;
  // srun has created `job` itself, from these same options.
  bool owns_job;
  std::vector<std::string> command;
  // The position in the whole job of the first replica of `job`.
  uint32_t first_position = 0;

  // The value of `option` if it was given, else that of the environment variable `variable`, else empty.
  [[nodiscard]] std::string Setting(std::string_view option, const std::string& variable) const;
};

// One for each component of the step. `commands` is as for Srun.
Result<std::vector<SrunContext>> MakeContexts(const jobspec::SlurmOptions& options,
                                              const std::vector<std::vector<std::string>>& commands,
                                              const pb::Job& job, const Environment& environment,
                                              bool owns_job);
Result<pb::StartStepRequest> MakeStepRequest(const pb::Job& job, std::span<const SrunContext> contexts);
// If this process runs inside `job`, ties `request` to the caller's attempt, and records the caller's replica
// directory, which each replica replaces with its own wherever the step names it. Otherwise does nothing.
void SetOrigin(const pb::Job& job, pb::StartStepRequest& request);
// The index in `job.replicas()` of the first replica whose host name, node name or address is `host`.
Result<uint32_t> FindHost(const pb::Job& job, const std::string& host);

}  // namespace muster::slurm

// Builds the request for a step from srun's options and its job's SLURM_* variables.
#pragma once

#include "apiclient/client.h"
#include "jobspec/formats/slurm_options.h"

namespace muster::slurm {

struct SrunContext {
  const jobspec::SlurmOptions& options;
  const pb::Job& job;
  // srun's own environment, without the SLURM_* variables unless srun runs inside `job`.
  Environment environment;
  // srun has created `job` itself, from these same options.
  bool owns_job;

  // The value of `option` if it was given, else that of the environment variable `variable`, else empty.
  [[nodiscard]] std::string Setting(std::string_view option, const std::string& variable) const;
};

Result<pb::StartStepRequest> MakeStepRequest(const SrunContext& context,
                                             const std::vector<std::string>& args);
// If this process runs inside `job`, ties `request` to the caller's attempt, and records the caller's replica
// directory, which each replica replaces with its own wherever the step names it. Otherwise does nothing.
void SetOrigin(const pb::Job& job, pb::StartStepRequest& request);
// The index in `job.replicas()` of the first replica whose host name, node name or address is `host`.
Result<uint32_t> FindHost(const pb::Job& job, const std::string& host);

}  // namespace muster::slurm

#pragma once

#include "apiclient/client.h"
#include "jobspec/formats/slurm_options.h"

namespace muster::slurm {

// From srun's options, and its job's variables, to a step.

struct SrunContext {
  const jobspec::SlurmOptions& options;
  const pb::Job& job;
  // Its own. Without SLURM_* variables if they are another job's.
  Environment environment;
  // srun has made the job, from these same options.
  bool owns_job;

  // An option's value, or else its variable's.
  [[nodiscard]] std::string Setting(std::string_view option, const std::string& variable) const;
};

Result<pb::StartStepRequest> MakeStepRequest(const SrunContext& context,
                                             const std::vector<std::string>& args);
// For a caller inside that job: the step is for its attempt, and its paths are to be read in its replica.
void SetOrigin(const pb::Job& job, pb::StartStepRequest& request);
// The position of the replica that has this node, host or address.
Result<uint32_t> FindHost(const pb::Job& job, const std::string& host);

}  // namespace muster::slurm

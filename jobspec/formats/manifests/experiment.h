// Katib's Experiments.
#pragma once

#include "jobspec/formats/manifests/fields.h"

namespace muster::jobspec {

// Turns each ${trialParameters.NAME} of the trial's template into a placeholder, or into the text it stands
// for.
Status MarkTrialParameters(YamlNode& experiment);
// All but the trial's job.
void ReadSearch(const Field& spec);
// Once the trial's roles are there.
void ReadMetricsCollector(const Field& collector);
// Kubernetes's own kind of job, which is a common trial.
void ReadBatchJob(const Field& spec, const std::string& container);

}  // namespace muster::jobspec

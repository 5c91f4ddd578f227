// Reads a Katib Experiment manifest: the search, the metrics collector and the trial's template.
#pragma once

#include "jobspec/formats/manifests/fields.h"

namespace muster::jobspec {

// Replaces each ${trialParameters.NAME} in the trial's template with a {{placeholder}} for the parameter or,
// if NAME refers to the trial's metadata, with that text. Fails on an unknown or unused NAME.
Status MarkTrialParameters(YamlNode& experiment);
// Reads the objective, parameters, algorithm and trial counts from the Experiment's `spec`.
void ReadSearch(const Field& spec);
// Reads metricsCollectorSpec. Call it after the trial's roles are in the draft, since it may add mounts to
// them.
void ReadMetricsCollector(const Field& collector);
// Katib's pbt gives each trial its parent's checkpoint in a directory that the manifest names. Call this
// after the roles have been read.
void MountPbtDirectory(const Field& algorithm);
// Reads a trial that is a plain Kubernetes Job. `container` names the pod's main container.
void ReadBatchJob(const Field& spec, const std::string& container);

}  // namespace muster::jobspec

// Reads manifests: job descriptions that were written for Kubeflow, Katib or Vertex AI.
#pragma once

#include <span>

#include "common/config/yaml.h"
#include "jobspec/formats/draft.h"

namespace muster::jobspec {

// Whether `document` has a `kind` or `apiVersion`, or the keys of a Vertex CustomJob.
bool IsManifest(const YamlNode& document);
// Exactly one of `documents` must be a job. Another may be its TrainingRuntime; the rest only get a warning.
// IsManifest must be true of at least one document.
Result<Draft> ReadManifest(std::span<const YamlNode> documents, const Submitter& submitter);

}  // namespace muster::jobspec

// Jobs that were written for Kubeflow or Vertex AI.
#pragma once

#include <span>

#include "common/config/yaml.h"
#include "jobspec/formats/draft.h"

namespace muster::jobspec {

bool IsManifest(const YamlNode& document);
// One of them is a job. The others may be its runtime.
Result<Draft> ReadManifest(std::span<const YamlNode> documents, const Submitter& submitter);

}  // namespace muster::jobspec

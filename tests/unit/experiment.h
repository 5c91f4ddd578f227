// Experiments, as users write them.
#pragma once

#include "jobspec/formats/yaml_spec.h"
#include "jobspec/search/validation.h"
#include "tests/support.h"

namespace muster {

// Of the keys below `tune:`. It minimizes `loss`, and its seed is 0.
inline Result<pb::Search> SearchOf(const std::string& keys) {
  MUSTER_ASSIGN(const jobspec::Draft draft,
                jobspec::ReadYamlSpec("command: [x]\ntune: {minimize: loss, " + keys + "}", "job", {}));
  MUSTER_ASSIGN(pb::JobSpec spec, jobspec::Assemble(draft, {}, {}));
  MUSTER_TRY(jobspec::CompleteSearch(*spec.mutable_tune()));
  return spec.tune();
}

}  // namespace muster

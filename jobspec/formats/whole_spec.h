// Turns a complete spec, as Muster prints it or as a job has it, into a draft that options can change.
#pragma once

#include "jobspec/formats/draft.h"

namespace muster::jobspec {

// Whether `root` has the keys of a pb::JobSpec, instead of those that people write.
bool IsWholeSpec(const YamlNode& root);
// `root` may be in JSON or YAML. What belongs to one submission, such as its snapshot, is dropped.
Result<Draft> ReadWholeSpec(const YamlNode& root);
// Without further options, the draft gives `spec` again.
Draft DraftOf(pb::JobSpec spec);

}  // namespace muster::jobspec

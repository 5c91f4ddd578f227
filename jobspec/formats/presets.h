// Names for a runtime with defaults: the site's, and those of Kubeflow Trainer.
#pragma once

#include <optional>

#include "common/config/yaml.h"
#include "jobspec/formats/draft.h"

namespace muster::jobspec {

// From an entry of the scheduler's configuration.
Result<pb::Preset> ReadPreset(const YamlNode& entry);
// The site's come first, and hide others of their names. `site` may be null.
std::vector<pb::Preset> AllPresets(const pb::Site* site);
std::optional<pb::Preset> FindPreset(const std::string& name, const Submitter& submitter);
// Empty if it does not have it.
std::string OptionOf(const pb::Preset& preset, std::string_view name);

// Where a runtime names a preset, puts that one's options in its place, below all that the job says.
Status ExpandPresets(Draft& draft, Settings& flags, const Submitter& submitter);

}  // namespace muster::jobspec

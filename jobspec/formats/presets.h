// Presets: named sets of default options, which a job selects as its `runtime`. They come from the
// scheduler's configuration, or are built in under the names of Kubeflow Trainer's runtimes.
#pragma once

#include <optional>

#include "common/config/yaml.h"
#include "jobspec/formats/draft.h"

namespace muster::jobspec {

// Reads one preset from the scheduler's configuration. `entry.key` is its name.
Result<pb::Preset> ReadPreset(const YamlNode& entry);
// The site's presets, then the built-in presets whose names the site has not taken. `site` may be null.
std::vector<pb::Preset> AllPresets(const pb::Site* site);
std::optional<pb::Preset> FindPreset(const std::string& name, const Submitter& submitter);
// The value that `preset` gives the option `name`, or empty if it gives none.
std::string OptionOf(const pb::Preset& preset, std::string_view name);

// Wherever a `runtime` in `draft` or `flags` names a preset, replaces it with the preset's options. The job's
// own options override the preset's. Fails on an unknown name.
Status ExpandPresets(Draft& draft, Settings& flags, const Submitter& submitter);

}  // namespace muster::jobspec

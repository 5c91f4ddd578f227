// Reads a hyperparameter search: the keys below a spec's `tune:`. One table defines those keys and the
// equivalent flags and #MUSTER options.
#pragma once

#include <vector>

#include "common/config/flags.h"
#include "common/config/yaml.h"
#include "proto/search.pb.h"

namespace muster::jobspec {

std::vector<Flag> TuneFlags();
// Converts the tuning flags in `flags` to the equivalent YAML keys. Each key's place starts with `prefix`.
Result<std::vector<YamlNode>> ToTuneKeys(const ParsedFlags& flags, const std::string& prefix);
// The entries of a `tune:` mapping, each with its key added to its place. Fails on an unknown or repeated
// key.
Result<std::vector<YamlNode>> TuneKeysOf(const YamlNode& mapping);
// Writes `entry` into `search`, overriding any earlier value. `entry` must come from ToTuneKeys or
// TuneKeysOf.
Status ApplyTuneKey(const YamlNode& entry, pb::Search& search);

}  // namespace muster::jobspec

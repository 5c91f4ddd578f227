// What stands below a spec's `tune:`. One table drives those keys, flags and #MUSTER lines.
#pragma once

#include <vector>

#include "common/config/flags.h"
#include "common/config/yaml.h"
#include "proto/search.pb.h"

namespace muster::jobspec {

std::vector<Flag> TuneFlags();
// Those among `flags`, as keys. Their places start with `prefix`.
Result<std::vector<YamlNode>> ToTuneKeys(const ParsedFlags& flags, const std::string& prefix);
// The keys of a mapping, with their names in their places.
Result<std::vector<YamlNode>> TuneKeysOf(const YamlNode& mapping);
// It wins over what `search` has.
Status ApplyTuneKey(const YamlNode& entry, pb::Search& search);

}  // namespace muster::jobspec

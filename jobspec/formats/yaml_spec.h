// Muster's own spec, in YAML or JSON.
#pragma once

#include "common/config/yaml.h"
#include "jobspec/formats/draft.h"

namespace muster::jobspec {

// It may be a manifest too.
Result<Draft> ReadYamlSpec(const std::string& text, const std::string& file_name, const Submitter& submitter);
// Of a mapping. It needs no command.
Result<Draft> ReadSpecKeys(const YamlNode& root);
// Whether its first line of content is of a kind that no script starts with.
bool LooksLikeYaml(std::string_view text);

}  // namespace muster::jobspec

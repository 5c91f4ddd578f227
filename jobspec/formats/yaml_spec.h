// Muster's own spec, in YAML or JSON.
#pragma once

#include "jobspec/formats/draft.h"

namespace muster::jobspec {

Result<Draft> ReadYamlSpec(const std::string& text, const std::string& file_name);
// Whether its first line of content is of a kind that no script starts with.
bool LooksLikeYaml(std::string_view text);

}  // namespace muster::jobspec

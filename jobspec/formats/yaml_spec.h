// Reads Muster's own job spec, written in YAML or JSON.
#pragma once

#include "common/config/yaml.h"
#include "jobspec/formats/draft.h"

namespace muster::jobspec {

// Reads a spec file. If the file is a manifest, hands it to ReadManifest.
Result<Draft> ReadYamlSpec(const std::string& text, const std::string& file_name, const Submitter& submitter);
// Reads a spec's keys from the mapping `root`. Unlike ReadYamlSpec, does not require a command.
Result<Draft> ReadSpecKeys(const YamlNode& root);
// Guesses whether `text` is a spec and not a script, from its first line that is neither blank nor a comment.
bool LooksLikeYaml(std::string_view text);

}  // namespace muster::jobspec

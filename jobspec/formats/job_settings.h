// Lists a job's settings by name, so that jobs can be compared.
#pragma once

#include <map>
#include <string>

#include "proto/api.pb.h"

namespace muster::jobspec {

using NamedValues = std::map<std::string, std::string>;

// The fields of the spec that are set, and the commit and image. With several roles, the names of a role's
// fields start with its own. Left out: variables, and what differs between any two submissions.
NamedValues SpecSettings(const pb::Job& job);
// The variables that the job was given by name, over `inherited`.
NamedValues VariablesOf(const pb::JobSpec& spec, NamedValues inherited);
// Like SpecSettings, but with each option of the command as a setting of its own, and with the variables.
NamedValues RunSettings(const pb::Job& job);
// `value`, unless `name` looks like that of a secret. Then a tag, which within one process is the same for
// equal values.
std::string Masked(const std::string& name, const std::string& value);

}  // namespace muster::jobspec

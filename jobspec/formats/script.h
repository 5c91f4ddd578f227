// A script with #MUSTER lines at its top.
#pragma once

#include "jobspec/formats/draft.h"

namespace muster::jobspec {

// The draft's command is the script's interpreter, to which the caller adds the script and its arguments.
Result<Draft> ReadScript(std::string_view text, const std::string& file_name);
bool HasDirectives(std::string_view text);

}  // namespace muster::jobspec

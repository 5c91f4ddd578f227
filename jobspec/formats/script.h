// Reads a job script, whose options are on #MUSTER lines before its first command.
#pragma once

#include "jobspec/formats/draft.h"

namespace muster::jobspec {

// The draft's command is the script's interpreter, to which the caller adds the script and its arguments.
Result<Draft> ReadScript(std::string_view text, const std::string& file_name);
// Whether `text` has a #MUSTER line anywhere.
bool HasDirectives(std::string_view text);

}  // namespace muster::jobspec

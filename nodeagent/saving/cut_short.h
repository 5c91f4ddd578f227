// Recognizes a checkpoint file whose writer stopped before its end, for the formats that show it.
#pragma once

#include "nodeagent/saving/tracker.h"

namespace muster::saving {

// True if a zip file, which most frameworks write, lacks its directory; a pickle lacks its last opcode; a
// safetensors file is shorter than its header says; or a file that had content has none.
bool IsCutShort(const Tracker& tracker, const std::string& path);

}  // namespace muster::saving

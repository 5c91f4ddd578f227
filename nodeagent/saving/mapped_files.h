// Finds the files that a job can write through memory mappings. Such a write gives no inotify event.
#pragma once

#include <span>

#include "nodeagent/saving/tracker.h"

namespace muster::saving {

// Tells each tracker which of its files are mapped, shared and writable, by the descendants of this process's
// parent, the supervisor.
void FindMappedFiles(std::span<Tracker> trackers);

}  // namespace muster::saving

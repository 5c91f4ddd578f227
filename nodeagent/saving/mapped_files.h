// Finds the files that a job can write through memory mappings. Such a write gives no inotify event.
#pragma once

#include <span>

#include "nodeagent/saving/tracker.h"

namespace muster::saving {

// Tells each tracker which of its files the processes below this one's parent have mapped for writing.
void FindMappedFiles(std::span<Tracker> trackers);

}  // namespace muster::saving

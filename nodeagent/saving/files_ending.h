// Whether a replica's end has cut short what it was writing.
#pragma once

#include "nodeagent/saving/capture.h"

namespace muster::saving {

// `capture` has the changes since the last save.
pb::FilesEnding JudgeEnding(std::span<Tracker> trackers, Capture& capture, const pb::StageOrder::Finish& end,
                            bool in_gang);

}  // namespace muster::saving

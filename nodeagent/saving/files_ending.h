// Whether a replica's end has cut short what it was writing.
#pragma once

#include "nodeagent/saving/capture.h"

namespace muster::saving {

struct JudgedEnding {
  pb::FilesEnding ending;
  // The path of a file that is plainly cut short. Empty if there is none.
  std::string cut_short;
};

// `capture` has the changes since the last save.
JudgedEnding JudgeEnding(std::span<Tracker> trackers, Capture& capture, const pb::StageOrder::Finish& end,
                         bool in_gang);

}  // namespace muster::saving

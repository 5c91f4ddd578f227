// Judges whether a replica ended in the middle of writing its files.
#pragma once

#include "nodeagent/saving/capture.h"

namespace muster::saving {

struct JudgedEnding {
  pb::FilesEnding ending;
  // The path of a file that is plainly cut short. Empty if there is none.
  std::string cut_short;
};

// `capture` has the changes since the last save, and `end` says how the replica's processes ended.
JudgedEnding JudgeEnding(std::span<Tracker> trackers, Capture& capture, const pb::StageOrder::Finish& end,
                         bool in_gang);

}  // namespace muster::saving

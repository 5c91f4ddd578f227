// The files with which a job starts: those of the jobs before it in a chain, and of the job that it resumes.
#pragma once

#include "scheduler/blobs/save_builder.h"

namespace muster::blobs {

struct Ancestor {
  // Its id as users know it.
  std::string label;
  // JobSpec.dir.
  std::string dir;
  // Only of the job that submitted the heir.
  std::string snapshot;
  pb::Save save;
  // It wrote none of its files before this, though `tar` or `cp -p` may have given them older times.
  int64_t started_ns = 0;
  // It ended while it was writing files, which `save` lacks.
  bool is_unfinished = false;
};

struct Heritage {
  std::vector<Ancestor> predecessors;
  std::optional<Ancestor> resumed;
};

// Fills in `state.saved` and `state.notes` for a job of this spec. Of two versions of a file, the snapshot's
// included, the later written wins. One that no later job has seen stays too, as NAME.job-ID.
Status Inherit(TreeCache& trees, const pb::JobSpec& spec, const Heritage& heritage, pb::FileState& state);

}  // namespace muster::blobs

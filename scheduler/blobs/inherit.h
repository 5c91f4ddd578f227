// The files with which a job starts: those of the jobs before it in a chain, and of the job that it resumes.
#pragma once

#include "scheduler/blobs/save_builder.h"

namespace muster::blobs {

// An earlier job whose files a new job inherits.
struct Ancestor {
  // The job's id as users see it.
  std::string label;
  // JobSpec.dir.
  std::string dir;
  // The job's code snapshot. Set only if this job submitted the inheriting job.
  std::string snapshot;
  pb::Save save;
  // The job's start, in nanoseconds since the epoch. It wrote no file before then, although `tar` or `cp -p`
  // may have given files older times.
  int64_t started_ns = 0;
  // The job ended while it was writing files, and `save` lacks those files.
  bool is_unfinished = false;
};

struct Heritage {
  std::vector<Ancestor> predecessors;
  std::optional<Ancestor> resumed;
};

// Fills in `state.saved` and `state.notes` for a job with this spec. Where two ancestors, or an ancestor and
// the snapshot, have different versions of a file, the version written last wins. A losing version that no
// later job has seen is kept too, as NAME.job-ID.
Status Inherit(TreeCache& trees, const pb::JobSpec& spec, const Heritage& heritage, pb::FileState& state);

}  // namespace muster::blobs

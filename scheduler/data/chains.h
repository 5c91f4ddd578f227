// Chains of jobs: finds the earlier jobs whose files a job starts with.
#pragma once

#include "scheduler/blobs/save_builder.h"
#include "scheduler/core/input.h"
#include "scheduler/store/store.h"

namespace muster::scheduler {

// At submission: records in `submit` the jobs that the new job depends on, the job that submitted it and the
// job that it resumes. `submit.awaited` must have been filled in.
Status NoteAncestors(const store::Store& store, core::Submit& submit);
// When `job` first starts: puts its ancestors' files into `merged`. Later calls do nothing, unless the job
// was requeued after it finished. May be called on any thread.
Status TakeAncestorsFiles(const store::Store& store, blobs::TreeCache& trees, const pb::JobRecord& job,
                          core::FilesMerged& merged);

}  // namespace muster::scheduler

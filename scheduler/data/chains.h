// Which jobs' files a job starts with.
#pragma once

#include "scheduler/blobs/save_builder.h"
#include "scheduler/core/input.h"
#include "scheduler/store/store.h"

namespace muster::server {

// At submit: notes the jobs that it depends on, the job that submitted it and the job that it resumes.
// `submit.awaited` must have been filled in.
Status NoteAncestors(const store::Store& store, core::Submit& submit);
// At its first start: gives it their files. It may be called on any thread.
Status TakeAncestorsFiles(const store::Store& store, blobs::TreeCache& trees, const pb::JobRecord& job,
                          core::FilesMerged& merged);

}  // namespace muster::server

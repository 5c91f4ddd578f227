// Brings the record of a job's code up to the moment at which the job started.
#pragma once

#include "apiclient/client.h"
#include "filetree/trees/tree.h"
#include "proto/api.pb.h"

namespace muster::cli {

// A job that runs in place reads its directory when it starts, not when it is submitted. This is what last
// changed there in between, as far as the directory still tells.
struct LateChanges {
  // The files that were written, renamed or given another mode, with their directories, and without blobs.
  trees::Entries fresh;
  // Paths of the record that were deleted or renamed.
  std::vector<std::string> gone;

  // Erases the entries of a record that the job did not see as they are there.
  void EraseOutdated(trees::Entries& recorded) const;
  // Tells the user, unless nothing has changed.
  void Tell(const pb::Job& job) const;
};
Result<LateChanges> FindLateChanges(client::Client& client, const pb::Job& job,
                                    const pb::Unrecorded& unrecorded);
// Returns the record of `job` with those changes, and tells the user of them.
Result<std::string> CodeAtStart(client::Client& client, const pb::Job& job, pb::Unrecorded& unrecorded);

}  // namespace muster::cli

// Uploads the files that a job needs and that its nodes cannot see.
#pragma once

#include "apiclient/client.h"

namespace muster::cli {

// Uploads a snapshot of the job's directory, and any image archives, unless they are on a shared path, and
// records the uploads in `spec`. Of a directory on a shared path, it records the code. Returns false if the
// job will run in a snapshot or in the user's home on each node, and true if it will run at the paths that
// `spec` named.
Result<bool> UploadJobFiles(client::Client& client, pb::JobSpec& spec, pb::Payload& payload);

}  // namespace muster::cli

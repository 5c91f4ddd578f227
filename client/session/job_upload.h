// What must travel with a job, because its nodes cannot see it.
#pragma once

#include "apiclient/client.h"

namespace muster::cli {

// Sends the job's directory and image archives unless they are on a shared path, and names them in `spec`.
// Returns whether the job will run in the very directories that it was submitted from.
Result<bool> UploadJobFiles(client::Client& client, pb::JobSpec& spec);

}  // namespace muster::cli

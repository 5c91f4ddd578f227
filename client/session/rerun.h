// Makes a new submission from an earlier job.
#pragma once

#include "apiclient/client.h"
#include "jobspec/formats/submission.h"

namespace muster::cli {

// The job `name` with its recorded code and versions, and with `changes` as for jobspec::ReadRerun. Tells the
// user what cannot be as it was.
Result<jobspec::Submission> ReadRerun(client::Client& client, const std::string& name,
                                      const ParsedFlags& changes);

}  // namespace muster::cli

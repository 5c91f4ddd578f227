// Compares the code of two jobs.
#pragma once

#include "apiclient/client.h"
#include "proto/cli.pb.h"

namespace muster::cli {

struct JobWithPayload {
  pb::Job job;
  pb::Payload payload;
};

// Adds the files that differ to `diff`, or a note if a job has no recorded code. Patches need the program
// `diff`.
Status AddCodeChanges(client::Client& client, const JobWithPayload& before, const JobWithPayload& after,
                      pb::JobDiff& diff);

}  // namespace muster::cli

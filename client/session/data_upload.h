// Uploads data sets from this machine.
#pragma once

#include "apiclient/client.h"

namespace muster::cli {

// Uploads what the store lacks of the directory or file `data.source`, for `data.project` if that is set, and
// fills in the rest of `data`. Returns how many files it has.
Result<uint64_t> UploadDataSet(client::Client& client, const pb::Cluster& cluster, pb::DataSource& data);
// Does that for each of the job's sources that is a path, and measures those in buckets if it can.
Status UploadData(client::Client& client, const pb::Cluster& cluster, pb::JobSpec& spec);

}  // namespace muster::cli

// A job's saved files, as the API shows them.
#pragma once

#include "proto/api.pb.h"
#include "scheduler/blobs/listing.h"

namespace muster::scheduler {

// Fills in where the job's checkpoint and outputs are, and Job.files.
void DescribeFiles(const pb::JobRecord& record, pb::Job& job);
// Chooses the stored trees of the job that `request` asks to list.
Result<blobs::ListingSource> SourceOf(const pb::JobRecord& record, const pb::ListFilesRequest& request);

}  // namespace muster::scheduler

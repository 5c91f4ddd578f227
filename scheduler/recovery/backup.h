// Makes a whole backup while the scheduler runs, and deletes old ones.
#pragma once

#include "proto/backup.pb.h"
#include "scheduler/blobs/blob_store.h"
#include "scheduler/config/config.h"
#include "scheduler/store/store.h"

namespace muster::scheduler {

// Blocks. No blob or log may be deleted meanwhile: the files are copied after the store, so that they have
// all that it names.
Result<pb::Backup> MakeBackup(const store::Store& store, const blobs::BlobStore& blobs, const Config& config,
                              const pb::CreateBackupRequest& request);

}  // namespace muster::scheduler

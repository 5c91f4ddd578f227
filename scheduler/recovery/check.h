// Finds damage in the store, the blobs and the logs, names the jobs that it touches, and repairs it from a
// standby or a backup. The calls block, and no blob or log may be deleted meanwhile.
#pragma once

#include "proto/backup.pb.h"
#include "scheduler/blobs/blob_store.h"
#include "scheduler/config/config.h"
#include "scheduler/replication/copy_check.h"
#include "scheduler/store/store.h"

namespace muster::scheduler {

// The blob store of a scheduler that is not running.
blobs::BlobStore::Settings SettingsWhileStopped(const store::Store& store, const Config& config);

// Reads everything that a job or an experiment refers to.
pb::DataCheck CheckAllFiles(const store::Store& store, const blobs::BlobStore& blobs, const Config& config,
                            pb::CheckDataRequest request, replication::CopyCheck standbys = {});
// Reads only the lists of files, and looks whether each file is there.
pb::DataCheck FindMissingFiles(const store::Store& store, const blobs::BlobStore& blobs,
                               const Config& config);

}  // namespace muster::scheduler

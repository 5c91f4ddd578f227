// A directory of backups, which share the files that have not changed between them.
//
//   meta/, private/, shared_checksum/   The stores, as RocksDB lays them out
//   blobs/, logs/, history/             As in the state directory
//   keys/ID, or keys/ID.wrapped         The store's key: as it is, or wrapped by a passphrase
//   config/NUMBER/                      The configuration files
//   manifests/NUMBER                    A BackupManifest, which is written last
//   restores                            One byte for each restore that was made from here
//
// A backup of 0.1.0, or from before an upgrade, has only a store.
#pragma once

#include "proto/backup.pb.h"
#include "scheduler/config/config.h"
#include "scheduler/store/rocksdb_database.h"

namespace muster::scheduler {

inline constexpr uint32_t kManifestVersion = 1;
// The label of a store whose backup is unfinished unless it has a manifest.
inline constexpr const char* kLabelWithFiles = "with files";

std::string ManifestPath(const std::string& dir, uint32_t number);
std::string ConfigDir(const std::string& dir, uint32_t number);
Result<pb::BackupManifest> ReadManifest(const std::string& dir, uint32_t number);
// Whether the backup was interrupted before it had all its files.
bool IsUnfinished(const std::string& dir, const store::StoredBackup& backup);

// The file in the state directory that names the directory of the last backup.
inline std::string LastBackupNote(const Config& config) { return config.state_dir + "/last-backup"; }

}  // namespace muster::scheduler

#include "scheduler/recovery/backup_dir.h"

#include <climits>

#include "common/base/format.h"
#include "common/os/checksum.h"
#include "common/os/files.h"

namespace muster::scheduler {

std::string ManifestPath(const std::string& dir, uint32_t number) {
  return Format("{}/manifests/{}", dir, number);
}

std::string ConfigDir(const std::string& dir, uint32_t number) { return Format("{}/config/{}", dir, number); }

Result<pb::BackupManifest> ReadManifest(const std::string& dir, uint32_t number) {
  const std::string path = ManifestPath(dir, number);
  MUSTER_ASSIGN(const std::string bytes, ReadFile(path, INT_MAX));
  const auto content = CheckedContent(bytes);
  pb::BackupManifest manifest;
  if (!content || !manifest.ParseFromArray(content->data(), static_cast<int>(content->size())))
    return Error{ErrorCode::kFailed, path + " is damaged"};
  if (manifest.format_version() > kManifestVersion)
    return Error{ErrorCode::kConflict, path + " is from a newer release", "run that release"};
  return manifest;
}

bool IsUnfinished(const std::string& dir, const store::StoredBackup& backup) {
  return backup.label == kLabelWithFiles && !Exists(ManifestPath(dir, backup.number));
}

}  // namespace muster::scheduler

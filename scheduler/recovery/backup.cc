#include "scheduler/recovery/backup.h"

#include <sys/stat.h>

#include <filesystem>
#include <ranges>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/os/checksum.h"
#include "common/os/files.h"
#include "filetree/trees/tree.h"
#include "scheduler/blobs/blob_files.h"
#include "scheduler/config/shared_config.h"
#include "scheduler/recovery/backup_dir.h"
#include "scheduler/recovery/backup_key.h"
#include "scheduler/recovery/check.h"
#include "scheduler/recovery/log_copy.h"

namespace muster::scheduler {
namespace {

constexpr size_t kMaxSmallFileBytes = size_t{16} << 20;
constexpr int kMaxWarnings = 20;

struct stat StatusOf(const std::string& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return status;
}

void Warn(pb::Backup& backup, const std::string& text) {
  if (backup.warnings_size() < kMaxWarnings) backup.add_warnings(Printable(text));
}

// Copies the files that the previous backup lacks, and lists all in the manifest.
class FileCopier {
 public:
  FileCopier(blobs::BlobFiles& blobs, const Config& config, const pb::BackupManifest& previous,
             pb::BackupManifest& manifest, pb::Backup& backup)
      : blobs_(blobs), config_(config), previous_(previous), manifest_(manifest), backup_(backup) {}

  Status CopyAll() {
    blobs_.ForgetChecks();
    MUSTER_ASSIGN(const std::vector<std::string> owners, blobs_.Owners());
    for (const std::string& owner : owners) {
      MUSTER_ASSIGN(const std::vector<std::string> names, blobs_.Names(owner));
      for (const std::string& name : names | std::views::filter(trees::IsBlobName))
        MUSTER_TRY(CopyBlob(owner, name));
    }
    MUSTER_ASSIGN(const std::vector<std::string> jobs, ListDir(config_.LogsDir()));
    for (const std::string& job : jobs) {
      if (job.starts_with('.')) continue;
      for (const std::string& name : NamesIn(Resolve(config_.LogsDir(), job))) {
        const std::string path = Format("logs/{}/{}", job, name);
        MUSTER_TRY(name.ends_with(".log") ? CopyLog(path) : CopySmallFile(path));
      }
    }
    for (const std::string& name : NamesIn(config_.state_dir + "/history"))
      MUSTER_TRY(CopySmallFile("history/" + name));
    return {};
  }

 private:
  [[nodiscard]] std::string From(const std::string& path) const { return Resolve(config_.state_dir, path); }
  [[nodiscard]] std::string To(const std::string& path) const { return Resolve(backup_.dir(), path); }

  // How much of the file the previous backup has synced. An interrupted backup may have left more.
  [[nodiscard]] uint64_t CopiedSize(const std::string& path) const {
    const auto found = previous_.files().find(path);
    return found != previous_.files().end() &&
                   std::cmp_greater_equal(StatusOf(To(path)).st_size, found->second)
               ? found->second
               : 0;
  }

  Status CheckRoom(uint64_t bytes) {
    MUSTER_ASSIGN(const uint64_t free, FreeBytes(backup_.dir()));
    // The backup may share its disk with the store.
    if (free >= bytes + 2 * (config_.disk_reserve_mib << 20)) return {};
    return Error{ErrorCode::kFailed,
                 Format("{} has too little free space: a backup leaves {} free", backup_.dir(),
                        FormatMebibytes(2 * config_.disk_reserve_mib)),
                 "free some, or keep fewer backups"};
  }

  Status Write(const std::string& path, const std::string& bytes) {
    MUSTER_TRY(CheckRoom(bytes.size()));
    MUSTER_TRY(MakeDirs(DirName(To(path))));
    MUSTER_TRY(WriteFile(To(path) + ".new", bytes));
    if (rename((To(path) + ".new").c_str(), To(path).c_str()) != 0)
      return SystemError("cannot write " + To(path));
    backup_.set_copied_bytes(backup_.copied_bytes() + bytes.size());
    return List(path, bytes.size());
  }

  Status List(const std::string& path, uint64_t size) {
    (*manifest_.mutable_files())[path] = size;
    backup_.set_bytes(backup_.bytes() + std::min<uint64_t>(size, StatusOf(To(path)).st_blocks * S_BLKSIZE));
    return {};
  }

  // Each backup reads an eighth of the blobs that it shares with earlier ones, so that none stays damaged.
  Status CopyBlob(const std::string& owner, const std::string& name) {
    constexpr uint32_t kTurns = 8;
    const std::string path = Format("blobs/{}/{}", owner, name);
    const bool is_trusted =
        CopiedSize(path) > 0 && std::hash<std::string>()(name) % kTurns != backup_.number() % kTurns;
    if (is_trusted || copies_.IsIntact(owner, name)) return List(path, StatusOf(To(path)).st_size);
    const std::optional<blobs::Stub> stub = blobs_.StubOf(owner, name);
    if (stub && unreachable_.contains(stub->store)) return {};
    const auto frame = blobs_.Read(owner, name);
    if (frame.ok()) return Write(path, *frame);
    if (stub && !stub->is_on_nodes() && !IsMissing(frame)) unreachable_.insert(stub->store);
    Warn(backup_, frame.error().message);
    backup_.set_found_damage(true);
    return {};
  }

  Status CopyLog(const std::string& path) {
    const uint64_t copied = CopiedSize(path);
    const struct stat status = StatusOf(From(path));
    if (std::cmp_less_equal(status.st_size, copied)) return List(path, copied);
    MUSTER_TRY(CheckRoom(std::min<uint64_t>(status.st_size - copied, status.st_blocks * S_BLKSIZE)));
    MUSTER_ASSIGN(const uint64_t size, CopyFrames(From(path), To(path), copied, status.st_size));
    backup_.set_copied_bytes(backup_.copied_bytes() +
                             std::min<uint64_t>(size - copied, status.st_blocks * S_BLKSIZE));
    return List(path, size);
  }

  Status CopySmallFile(const std::string& path) {
    if (path.ends_with(".new") || path.ends_with("/draft")) return {};
    const uint64_t copied = CopiedSize(path);
    if (copied > 0 && NanosOf(StatusOf(From(path)).st_mtim) < NanosOf(StatusOf(To(path)).st_mtim))
      return List(path, copied);
    const auto bytes = ReadFile(From(path), kMaxSmallFileBytes);
    if (bytes.ok() && CheckedMessage(*bytes)) return Write(path, *bytes);
    if (!IsMissing(bytes)) Warn(backup_, From(path) + " is damaged");
    return copied > 0 ? List(path, copied) : Status();
  }

  blobs::BlobFiles& blobs_;
  const Config& config_;
  const pb::BackupManifest& previous_;
  pb::BackupManifest& manifest_;
  pb::Backup& backup_;
  // The ids of the file stores that do not answer.
  std::set<std::string> unreachable_;
  blobs::BlobFiles copies_{backup_.dir() + "/blobs"};
};

Status CopyConfig(const store::Store& store, const Config& config, pb::Backup& backup) {
  const std::string dir = ConfigDir(backup.dir(), backup.number());
  MUSTER_TRY(MakeDirs(dir));
  const auto texts = TextsInForce(config, store.Config());
  if (!texts.ok()) Warn(backup, texts.error().message);
  for (size_t index = 0; texts.ok() && index < texts->size(); ++index) {
    MUSTER_TRY(WriteFile(dir + (index == 0 ? "/scheduler.yaml" : Format("/scheduler-{}.yaml", index + 1)),
                         texts->at(index)));
  }
  return {};
}

// The newest manifest that can be read, or an empty one.
pb::BackupManifest PreviousManifest(const std::vector<store::StoredBackup>& earlier, pb::Backup& backup) {
  std::optional<pb::BackupManifest> newest;
  for (const store::StoredBackup& each : std::views::reverse(earlier)) {
    if (each.is_damaged) Warn(backup, Format("backup {} in {} is damaged", each.number, backup.dir()));
    if (newest) continue;
    auto manifest = ReadManifest(backup.dir(), each.number);
    if (manifest.ok()) newest = std::move(*manifest);
    if (!manifest.ok() && !IsMissing(manifest)) Warn(backup, manifest.error().message);
  }
  return newest.value_or(pb::BackupManifest());
}

Status DeleteUnlisted(const std::string& dir, const std::set<std::string>& listed) {
  namespace fs = std::filesystem;
  std::vector<std::string> unlisted;
  for (const char* part : {"blobs", "logs", "history"}) {
    std::error_code code;
    for (fs::recursive_directory_iterator entry(Resolve(dir, part), code); entry != fs::end(entry);
         entry.increment(code)) {
      if (!listed.contains(entry->path().lexically_relative(dir))) unlisted.push_back(entry->path());
    }
  }
  // Directories come after their files, and go if they are empty.
  for (const std::string& path : std::views::reverse(unlisted)) std::remove(path.c_str());
  return {};
}

// Deletes the unfinished backups and, unless `keep` is 0, all but the newest `keep` others.
Status Prune(const std::string& dir, uint32_t keep) {
  MUSTER_ASSIGN(const std::vector<store::StoredBackup> backups, store::ListBackups(dir));
  std::vector<uint32_t> kept;
  for (const store::StoredBackup& backup : std::views::reverse(backups)) {
    if (!IsUnfinished(dir, backup) && (keep == 0 || kept.size() < keep)) {
      kept.push_back(backup.number);
      continue;
    }
    MUSTER_TRY(RemoveTree(ManifestPath(dir, backup.number)));
    MUSTER_TRY(RemoveTree(ConfigDir(dir, backup.number)));
    MUSTER_TRY(store::DeleteBackup(dir, backup.number));
  }
  if (kept.size() == backups.size()) return {};
  std::set<std::string> listed;
  for (const uint32_t number : kept) {
    const auto manifest = ReadManifest(dir, number);
    if (IsMissing(manifest)) continue;
    MUSTER_TRY(manifest);
    for (const auto& [path, size] : manifest->files()) listed.insert(path);
  }
  return DeleteUnlisted(dir, listed);
}

}  // namespace

Result<pb::Backup> MakeBackup(const store::Store& store, const blobs::BlobStore& blobs, const Config& config,
                              const pb::CreateBackupRequest& request) {
  pb::Backup backup;
  backup.set_dir(Normalize(request.dir()));
  if (IsWithin(backup.dir(), config.BlobsDir()) || IsWithin(backup.dir(), config.LogsDir()) ||
      IsWithin(backup.dir(), config.StoreDir()))
    return Invalid(backup.dir() + " is within what is backed up", "name a directory on another disk");
  MUSTER_ASSIGN(const pb::ClusterRecord cluster, store.Cluster());
  MUSTER_ASSIGN(const std::vector<store::StoredBackup> earlier, store::ListBackups(backup.dir()));
  const pb::BackupManifest previous = PreviousManifest(earlier, backup);
  if (!previous.cluster().empty() && previous.cluster() != cluster.id()) {
    return Invalid(Format("{} has the backups of another cluster, {}", backup.dir(), previous.cluster()),
                   "name a new directory; or restore that cluster with `muster admin restore`");
  }
  MUSTER_TRY(CheckPassphrase(store.key(), backup.dir(), request.passphrase()));
  // A damaged store would displace the good backups.
  MUSTER_TRY(store.Verify());
  if (const Status purged = store.Purge(); !purged.ok())
    Warn(backup, purged.error().At("this backup may still hold deleted secrets").Line());

  MUSTER_ASSIGN(const store::BackupInfo made, store.Backup(backup.dir(), kLabelWithFiles));

  MUSTER_ASSIGN(const bool is_wrapped, BackUpKey(store.key(), backup.dir(), request.passphrase()));
  backup.set_has_passphrase(is_wrapped);
  if (is_wrapped && std::ranges::any_of(earlier, [](const auto& each) {
        return !each.is_damaged && each.label != kLabelWithFiles;
      }))
    Warn(backup,
         "this directory also has backups of an earlier release, which no passphrase protects; --keep drops "
         "them");
  backup.set_number(made.number);
  backup.set_bytes(made.bytes);

  pb::BackupManifest manifest;
  manifest.set_format_version(kManifestVersion);
  manifest.set_cluster(cluster.id());
  MUSTER_TRY(FileCopier(blobs.files(), config, previous, manifest, backup).CopyAll());
  MUSTER_TRY(CopyConfig(store, config, backup));
  const pb::DataCheck check = FindMissingFiles(store, blobs, config);
  for (const pb::DataCheck::Problem& problem : check.problems())
    Warn(backup, Format("{}; `muster admin check --repair` may mend job {}", problem.message(),
                        Join(problem.jobs(), ", ")));
  // The previous backup may have the last copies of what is missing.
  if (check.unrepaired() > 0 || backup.found_damage()) {
    manifest.mutable_files()->insert(previous.files().begin(), previous.files().end());
    backup.set_found_damage(true);
  }

  MUSTER_TRY(MakeDirs(DirName(ManifestPath(backup.dir(), made.number))));
  MUSTER_TRY(SyncFileSystem(backup.dir()));
  MUSTER_TRY(
      ReplaceFile(ManifestPath(backup.dir(), made.number), WithChecksum(manifest.SerializeAsString())));
  if (const Status noted = ReplaceFile(LastBackupNote(config), backup.dir()); !noted.ok())
    Warn(backup, noted.error().message);
  if (const Status pruned = Prune(backup.dir(), request.keep()); !pruned.ok())
    Warn(backup, pruned.error().At("not all old files were deleted").message);
  return backup;
}

}  // namespace muster::scheduler

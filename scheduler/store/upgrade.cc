#include "scheduler/store/upgrade.h"

#include "common/base/text.h"
#include "common/logging/logging.h"
#include "scheduler/store/keys.h"
#include "scheduler/store/rocksdb_database.h"

namespace muster::store {
namespace {

// Empty if it is missing.
Result<std::string> ReadMark(const Database& db, const char* key) {
  auto value = db.Get(key);
  return IsMissing(value) ? std::string() : value;
}

Status BackUp(const Database& db, const std::string& dir) {
  MUSTER_TRY(db.Backup(dir, ""));
  MUSTER_ASSIGN(const std::vector<StoredBackup> backups, ListBackups(dir));
  for (size_t old = 0; old + kKeptUpgradeBackups < backups.size(); ++old)
    MUSTER_TRY(DeleteBackup(dir, backups[old].number));
  return {};
}

Status AppendWithMarks(CommitLog& log, pb::Commit commit, uint64_t format, const std::string& release) {
  Put(commit, kFormatKey, std::to_string(format));
  if (!release.empty()) Put(commit, kReleaseKey, release);
  return log.Append(std::move(commit));
}

}  // namespace

std::vector<Migration> Migrations() {
  const Migration none = [](const Database&, pb::Commit&) { return Status(); };
  // Format 2 only adds jobs' saves. A release that does not know them would delete their blobs as unused.
  // Format 3 has encrypted records. SealedDatabase::SealAll converts the old ones, in many commits.
  return {none, none};
}

Result<uint64_t> ReadFormat(const Database& db, const std::string& place, const Upgrade& upgrade) {
  const uint64_t current = upgrade.migrations.size() + 1;
  MUSTER_ASSIGN(const std::string written, ReadMark(db, kFormatKey));
  MUSTER_ASSIGN(const std::string release, ReadMark(db, kReleaseKey));
  const uint64_t format = written.empty() ? current : ParseDigits(written).value_or(0);
  if (format == 0 || format > current || (format < current && !upgrade.migrate)) {
    return Error{ErrorCode::kFailed,
                 Format("the store in {} has format {}, and this release reads format {}", place,
                        Printable(written), current),
                 Format("run the release that wrote it{}, or restore a backup from before the upgrade",
                        release.empty() ? "" : ", " + Printable(release))};
  }
  return format;
}

Status BringUpToDate(const Database& db, CommitLog& commits, const std::string& place,
                     const Upgrade& upgrade) {
  const uint64_t current = upgrade.migrations.size() + 1;
  MUSTER_ASSIGN(uint64_t format, ReadFormat(db, place, upgrade));
  MUSTER_ASSIGN(const std::string written, ReadMark(db, kFormatKey));
  MUSTER_ASSIGN(const std::string release, ReadMark(db, kReleaseKey));
  const bool same_release = upgrade.release.empty() || release == upgrade.release;
  if (!written.empty() && format == current && same_release) return {};
  if (!written.empty() && !upgrade.backup_dir.empty()) {
    const Status saved = BackUp(db, upgrade.backup_dir);
    if (saved.ok()) {
      log::Info("another release ran this store last; it is backed up in {}", upgrade.backup_dir);
    } else if (format < current) {
      return saved.error().At("the store is not migrated, as it cannot be backed up");
    } else {
      log::Warn("{}", saved.error().At("no backup was made before this upgrade").Line());
    }
  }
  for (; format < current; ++format) {
    pb::Commit commit;
    if (const Status made = upgrade.migrations[format - 1](db, commit); !made.ok()) {
      return made.error().At(Format("cannot migrate the store in {} from format {}", place, format));
    }
    MUSTER_TRY(AppendWithMarks(commits, std::move(commit), format + 1, upgrade.release));
    log::Info("migrated the store to format {}", format + 1);
  }
  return AppendWithMarks(commits, {}, current, upgrade.release);
}

}  // namespace muster::store

#include "scheduler/store/upgrade.h"

#include <rocksdb/db.h>

#include "common/log.h"
#include "common/text.h"
#include "scheduler/store/keys.h"

namespace muster::store {
namespace {

// Empty if it is missing.
Result<std::string> ReadMark(rocksdb::DB& db, const char* key) {
  std::string value;
  const rocksdb::Status found = db.Get({}, key, &value);
  if (!found.IsNotFound()) MUSTER_TRY(Check(found));
  return value;
}

Status WriteMarks(rocksdb::DB& db, rocksdb::WriteBatch& batch, uint64_t format, const std::string& release) {
  batch.Put(kFormatKey, std::to_string(format));
  if (!release.empty()) batch.Put(kReleaseKey, release);
  rocksdb::WriteOptions synced;
  synced.sync = true;
  return Check(db.Write(synced, &batch));
}

}  // namespace

std::vector<Migration> Migrations() {
  // Format 2 only adds jobs' saves. A release that does not know them would delete their blobs as unused.
  return {[](rocksdb::DB&, rocksdb::WriteBatch&) { return Status(); }};
}

Status BringUpToDate(rocksdb::DB& db, const std::string& place, const Upgrade& upgrade,
                     const std::function<Status()>& back_up) {
  const uint64_t current = upgrade.migrations.size() + 1;
  MUSTER_ASSIGN(const std::string written, ReadMark(db, kFormatKey));
  MUSTER_ASSIGN(const std::string release, ReadMark(db, kReleaseKey));
  uint64_t format = written.empty() ? current : ParseDigits(written).value_or(0);
  if (format == 0 || format > current || (format < current && !upgrade.migrate)) {
    return Error{ErrorCode::kFailed,
                 Format("the store in {} has format {}, and this release reads format {}", place,
                        Printable(written), current),
                 Format("run the release that wrote it{}, or restore a backup from before the upgrade",
                        release.empty() ? "" : ", " + Printable(release))};
  }
  const bool same_release = upgrade.release.empty() || release == upgrade.release;
  if (!written.empty() && format == current && same_release) return {};
  if (!written.empty() && !upgrade.backup_dir.empty()) {
    const Status saved = back_up();
    if (saved.ok()) {
      log::Info("another release ran this store last; it is backed up in {}", upgrade.backup_dir);
    } else if (format < current) {
      return saved.error().At("the store is not migrated, as it cannot be backed up");
    } else {
      log::Warn("{}", saved.error().At("no backup was made before this upgrade").Line());
    }
  }
  for (; format < current; ++format) {
    rocksdb::WriteBatch batch;
    if (const Status made = upgrade.migrations[format - 1](db, batch); !made.ok()) {
      return made.error().At(Format("cannot migrate the store in {} from format {}", place, format));
    }
    MUSTER_TRY(WriteMarks(db, batch, format + 1, upgrade.release));
    log::Info("migrated the store to format {}", format + 1);
  }
  rocksdb::WriteBatch nothing;
  return WriteMarks(db, nothing, current, upgrade.release);
}

}  // namespace muster::store

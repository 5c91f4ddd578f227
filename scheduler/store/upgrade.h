// What happens when a release opens another's store.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/result.h"

namespace rocksdb {
class DB;
class WriteBatch;
}  // namespace rocksdb

namespace muster::store {

inline constexpr uint32_t kKeptUpgradeBackups = 3;

// It reads one format, and puts what makes it the next into the batch.
using Migration = std::function<Status(rocksdb::DB&, rocksdb::WriteBatch&)>;

// The first leads from format 1 to 2, and the last to this release's.
std::vector<Migration> Migrations();

struct Upgrade {
  // Empty: the store keeps the name of the release that ran it last.
  std::string release = {};
  // Gets a backup if the release or the format changes. Empty: no backup.
  std::string backup_dir = {};
  // False: an older format is refused too.
  bool migrate = true;
  std::vector<Migration> migrations = Migrations();
};

// Each migration is one write, so one that is cut short leaves a whole store. Errors name `place`.
Status BringUpToDate(rocksdb::DB& db, const std::string& place, const Upgrade& upgrade,
                     const std::function<Status()>& back_up);

}  // namespace muster::store

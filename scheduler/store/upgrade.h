// Backs up and migrates a store that another release of Muster wrote.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "scheduler/store/commit_log.h"

namespace muster::store {

inline constexpr uint32_t kKeptUpgradeBackups = 3;

// Reads a database of one format, and adds the writes that give it the next format to the commit.
using Migration = std::function<Status(const Database&, pb::Commit&)>;

// The first migration leads from format 1 to 2, and the last to this release's format.
std::vector<Migration> Migrations();

struct Upgrade {
  // The release to record in the store. If empty, the store keeps the name of the release that ran it last.
  std::string release = {};
  // Where to back the store up before its release or format changes. If empty, no backup is made.
  std::string backup_dir = {};
  // If false, a store of an older format is refused instead of migrated.
  bool migrate = true;
  std::vector<Migration> migrations = Migrations();
};

// The store's format; for a new store, the current one. Fails if `upgrade` cannot lead on from it.
Result<uint64_t> ReadFormat(const Database& db, const std::string& place, const Upgrade& upgrade);

// Migrates the store to the current format, and refuses a newer format. Each migration is one commit, so an
// interrupted upgrade leaves a consistent store. Error messages name `place`.
Status BringUpToDate(const Database& db, CommitLog& commits, const std::string& place,
                     const Upgrade& upgrade);

}  // namespace muster::store

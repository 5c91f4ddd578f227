// What happens when a release opens another's store.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "scheduler/store/commit_log.h"

namespace muster::store {

inline constexpr uint32_t kKeptUpgradeBackups = 3;

// Reads a database of one format, and adds the writes that give it the next format to the commit.
using Migration = std::function<Status(const Database&, pb::Commit&)>;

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

// Each migration is one commit, so one that is cut short leaves a whole store. Errors name `place`.
Status BringUpToDate(const Database& db, CommitLog& commits, const std::string& place,
                     const Upgrade& upgrade);

}  // namespace muster::store

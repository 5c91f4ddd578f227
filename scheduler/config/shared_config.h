// With standbys, the configuration that was loaded last is kept in the store, so that a scheduler whose own
// files are out of date leads by the same rules. A host's files count again once they have been edited.
// The keys state_dir, socket, listen, key_dir and tls are always the host's own.
#pragma once

#include "scheduler/config/config.h"

namespace muster::scheduler {

// Differs if any key does that is not the host's own.
std::string DigestOf(const Config& config);
// The digest of this host's files when they were last loaded. Empty on a host that has had no standbys.
std::string LoadedDigest(const Config& config);
// `own` is what this host's files have.
Status NoteFilesLoaded(const Config& own);
// From now on only this host's files count.
Status ForgetSharedConfig(const Config& config);

// What a standby sends along with a reload: its files if they have been saved since they were loaded, and
// else only their digest.
Result<pb::ConfigRecord> OfferOf(const Config& own);
// The stored texts if this host's files are out of date, and else what those files have.
Result<std::vector<std::string>> TextsInForce(const Config& own, const Result<pb::ConfigRecord>& stored);

// The record's configuration, with the keys that are the host's from `own`.
Result<Config> ConfigFrom(const pb::ConfigRecord& record, const Config& own);

struct ChosenConfig {
  Config config;
  // What the store is to have once `config` is in force, unless it has that already.
  std::optional<pb::ConfigRecord> record = {};
  // Call this when that is so.
  std::function<Status()> settle = [] { return Status(); };
};
// Takes this host's files, or the stored texts if the files are out of date.
Result<ChosenConfig> ChooseConfig(const Config& own, const Result<pb::ConfigRecord>& stored,
                                  bool has_standbys);
// The same for a reload. The files that a standby has `offered` come first, and files that were saved since
// they were loaded count even if no key has changed.
Result<ChosenConfig> ChooseConfigToReload(const Config& own, const Result<pb::ConfigRecord>& stored,
                                          bool has_standbys, const pb::ConfigRecord& offered);

}  // namespace muster::scheduler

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

// The host's files as a record, if they have been edited since they were loaded.
Result<std::optional<pb::ConfigRecord>> EditedFiles(const Config& own);

// The record's configuration, with the keys that are the host's from `own`.
Result<Config> ConfigFrom(const pb::ConfigRecord& record, const Config& own);

struct ChosenConfig {
  Config config;
  // What the store is to have once `config` is in force, unless it has that already.
  std::optional<pb::ConfigRecord> record = {};
  // Call this when that is so.
  std::function<Status()> settle = [] { return Status(); };
};
// Takes the texts that a standby has `offered` if there are any, else this host's files or the stored texts.
Result<ChosenConfig> ChooseConfig(const Config& own, const Result<pb::ConfigRecord>& stored,
                                  bool has_standbys, const pb::ConfigRecord& offered = {});

}  // namespace muster::scheduler

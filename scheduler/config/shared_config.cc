#include "scheduler/config/shared_config.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "common/base/format.h"
#include "common/config/yaml.h"
#include "common/net/pki.h"
#include "common/os/process.h"

namespace muster::scheduler {
namespace {

constexpr auto kHostKeys = std::to_array<const char*>({"state_dir", "socket", "listen", "key_dir", "tls"});

std::string LoadedFile(const Config& config) { return config.state_dir + "/config-loaded"; }

Result<pb::ConfigRecord> RecordOf(const Config& own) {
  pb::ConfigRecord record;
  for (const std::string& path : own.paths) {
    MUSTER_ASSIGN(*record.add_texts(), ReadFile(path, kMaxYamlBytes));
  }
  record.set_digest(DigestOf(own));
  record.set_host(HostName());
  return record;
}

bool IsSavedAnew(const Config& own) {
  const auto saved_at = [](const std::string& path) {
    std::error_code is_missing;
    return std::filesystem::last_write_time(path, is_missing);
  };
  return LoadedDigest(own) != DigestOf(own) || std::ranges::any_of(own.paths, [&](const std::string& path) {
           return saved_at(path) > saved_at(LoadedFile(own));
         });
}

Result<ChosenConfig> Choose(const Config& own, bool is_edited, const Result<pb::ConfigRecord>& stored,
                            bool has_standbys) {
  if (!IsMissing(stored)) MUSTER_TRY(stored);
  const bool is_stored = stored.ok() && stored->digest() == DigestOf(own);
  if (stored.ok() && !is_stored && !is_edited) {
    MUSTER_ASSIGN(Config config, ConfigFrom(*stored, own));
    return ChosenConfig{std::move(config)};
  }
  ChosenConfig chosen{.config = own, .settle = [own, has_standbys] {
                        return has_standbys ? NoteFilesLoaded(own) : ForgetSharedConfig(own);
                      }};
  if (has_standbys && !is_stored) {
    MUSTER_ASSIGN(chosen.record, RecordOf(own));
  }
  return chosen;
}

}  // namespace

Result<Config> ConfigFrom(const pb::ConfigRecord& record, const Config& own) {
  std::vector<ConfigSource> sources;
  for (const std::string& text : record.texts())
    sources.push_back({"the configuration from " + record.host(), text});
  MUSTER_ASSIGN(Config config, ParseConfig(sources));
  config.state_dir = own.state_dir;
  config.socket = own.socket;
  config.listen = own.listen;
  config.key_dir = own.key_dir;
  config.tls = own.tls;
  config.paths = own.paths;
  for (const char* key : kHostKeys) {
    config.written.erase(key);
    if (own.written.contains(key)) config.written[key] = own.written.at(key);
  }
  return config;
}

std::string DigestOf(const Config& config) {
  std::string all;
  for (const auto& [key, value] : config.written) {
    if (!value.empty() && std::ranges::count(kHostKeys, key) == 0) all += value;
  }
  return net::Sha256(all);
}

std::string LoadedDigest(const Config& config) {
  const auto digest = ReadFile(LoadedFile(config), 1024);
  return digest.ok() ? *digest : "";
}

Status NoteFilesLoaded(const Config& own) {
  return IsSavedAnew(own) ? ReplaceFile(LoadedFile(own), DigestOf(own)) : Status();
}

Status ForgetSharedConfig(const Config& config) { return RemoveTree(LoadedFile(config)); }

Result<pb::ConfigRecord> OfferOf(const Config& own) {
  if (IsSavedAnew(own)) return RecordOf(own);
  pb::ConfigRecord record;
  record.set_digest(DigestOf(own));
  return record;
}

Result<std::vector<std::string>> TextsInForce(const Config& own, const Result<pb::ConfigRecord>& stored) {
  const std::string loaded = LoadedDigest(own);
  const bool is_outdated = stored.ok() && !loaded.empty() && loaded != stored->digest();
  MUSTER_ASSIGN(const pb::ConfigRecord record, is_outdated ? stored : RecordOf(own));
  return std::vector<std::string>(record.texts().begin(), record.texts().end());
}

Result<ChosenConfig> ChooseConfig(const Config& own, const Result<pb::ConfigRecord>& stored,
                                  bool has_standbys) {
  return Choose(own, LoadedDigest(own) != DigestOf(own), stored, has_standbys);
}

Result<ChosenConfig> ChooseConfigToReload(const Config& own, const Result<pb::ConfigRecord>& stored,
                                          bool has_standbys, const pb::ConfigRecord& offered) {
  if (offered.host().empty()) return Choose(own, IsSavedAnew(own), stored, has_standbys);
  MUSTER_ASSIGN(Config config, ConfigFrom(offered, own));
  return ChosenConfig{std::move(config), offered};
}

}  // namespace muster::scheduler

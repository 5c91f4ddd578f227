#include "scheduler/config/shared_config.h"

#include <algorithm>
#include <array>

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
  return LoadedDigest(own) == DigestOf(own) ? Status() : ReplaceFile(LoadedFile(own), DigestOf(own));
}

Status ForgetSharedConfig(const Config& config) { return RemoveTree(LoadedFile(config)); }

Result<std::optional<pb::ConfigRecord>> EditedFiles(const Config& own) {
  if (LoadedDigest(own) == DigestOf(own)) return std::optional<pb::ConfigRecord>();
  MUSTER_ASSIGN(pb::ConfigRecord record, RecordOf(own));
  return std::optional(std::move(record));
}

Result<ChosenConfig> ChooseConfig(const Config& own, const Result<pb::ConfigRecord>& stored,
                                  bool has_standbys, const pb::ConfigRecord& offered) {
  if (!IsMissing(stored)) MUSTER_TRY(stored);
  if (!offered.digest().empty()) {
    MUSTER_ASSIGN(Config config, ConfigFrom(offered, own));
    return ChosenConfig{std::move(config), offered};
  }
  const bool is_stored = stored.ok() && stored->digest() == DigestOf(own);
  if (stored.ok() && !is_stored && LoadedDigest(own) == DigestOf(own)) {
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

}  // namespace muster::scheduler

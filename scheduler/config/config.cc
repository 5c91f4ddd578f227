#include "scheduler/config/config.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/config/config_file.h"
#include "common/os/files.h"
#include "filetree/stores/bucket.h"
#include "jobspec/formats/presets.h"
#include "jobspec/model/hostlist.h"
#include "jobspec/model/validation.h"
#include "scheduler/config/rules_keys.h"

namespace muster::scheduler {
namespace {

Result<net::HostPort> ParseListen(const std::string& text) {
  MUSTER_ASSIGN(net::HostPort address, net::ParseHostPort(text));
  if (Lower(address.host) == "localhost") address.host = "127.0.0.1";
  if (net::IsIpAddress(address.host)) return address;
  return Invalid(Quoted(address.host) + " is not an IP address", "0.0.0.0 stands for all of this host's");
}

Result<std::vector<std::string>> ParseAdmins(const std::string& text) {
  std::vector<std::string> names;
  for (const std::string_view name : Split(text, ',')) {
    MUSTER_TRY(jobspec::CheckUserName(names.emplace_back(Trim(name))));
  }
  return names;
}

Result<std::vector<std::string>> ParseSharedPath(const std::string& text) {
  MUSTER_ASSIGN(const std::string path, ParsePath(text));
  return std::vector{Normalize(path)};
}

Status ReadPresets(const YamlNode& node, pb::Site& site) {
  constexpr size_t kMaxPresets = 256;
  if (node.kind == YamlNode::Kind::kScalar || node.kind == YamlNode::Kind::kList ||
      node.children.size() > kMaxPresets) {
    return Invalid("expected up to 256 names, each with its options below it");
  }
  site.clear_presets();
  for (const YamlNode& entry : node.children) {
    MUSTER_ASSIGN(*site.add_presets(), jobspec::ReadPreset(entry));
  }
  return {};
}

Result<std::vector<std::string>> ParseHostName(const std::string& text) {
  constexpr size_t kLongestName = 253;
  const std::string name = Lower(text);
  if (net::IsIpAddress(name) ||
      (!name.empty() && name.size() <= kLongestName &&
       name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") == std::string::npos))
    return std::vector{name};
  return Invalid(Quoted(text) + " is neither a host's name nor an IP address",
                 "leave out https:// and the port");
}

Status ReadTls(const YamlNode& node, TlsSettings& tls) {
  constexpr size_t kMaxNames = 64;
  MUSTER_TRY(ReadKeys(node, std::vector{PathKey("certificate", tls.certificate), PathKey("key", tls.key),
                                        ListKey("names", tls.names, ParseHostName)}));
  if (tls.certificate.empty() != tls.key.empty())
    return Invalid("give both `certificate` and `key`, or neither");
  return tls.names.size() <= kMaxNames ? Status() : Invalid(Format("it has over {} names", kMaxNames));
}

Result<std::string> ParseConsoleUrl(std::string text) {
  MUSTER_TRY(net::ParseHostPort(text));
  if (!Lower(text).starts_with("https://")) return Invalid(Quoted(text) + " does not start with https://");
  if (text.ends_with('/')) text.pop_back();
  return text;
}

Result<std::string> ParseFileStore(const std::string& text) {
  if (Trim(text).empty()) return std::string();
  if (text.find("://") == std::string::npos) {
    MUSTER_ASSIGN(const std::string path, ParsePath(text));
    return Normalize(path);
  }
  MUSTER_ASSIGN(const stores::BucketUrl url, stores::ParseBucketUrl(Trim(text)));
  return "s3://" + url.bucket + (url.prefix.empty() ? "" : "/" + url.prefix);
}

Status ReadS3(const YamlNode& node, pb::FileStoreLocation& store) {
  MUSTER_TRY(ReadKeys(node, std::vector{TextKey("endpoint", *store.mutable_endpoint()),
                                        TextKey("region", *store.mutable_region()),
                                        PathKey("credentials_file", *store.mutable_credentials_file())}));
  return stores::CheckEndpoint(store.endpoint());
}

Status CompleteFileStore(Config& config) {
  pb::FileStoreLocation& store = config.file_store;
  if (store.url().starts_with("s3://")) {
    if (store.region().empty()) store.set_region(stores::BucketAccess().region);
    if (!store.credentials_file().empty()) return {};
    return Invalid("a file_store in a bucket needs a key",
                   "add `s3: {credentials_file: PATH}`, with a file like ~/.aws/credentials");
  }
  // A bucket that is being emptied keeps the settings with which it was last used.
  const std::string url = store.url();
  store.Clear();
  store.set_url(url);
  return IsWithin(url, config.BlobsDir())
             ? Invalid("file_store is within the scheduler's own blobs", "leave it out to use those")
             : Status();
}

std::string Canonical(const YamlNode& node) {
  std::string text = YamlQuote(node.key) + YamlQuote(node.scalar) + "(";
  for (const YamlNode& child : node.children) text += Canonical(child);
  return text + ")";
}

// The keys that can change while the scheduler runs.
std::vector<ConfigKey> LiveKeys(Config& config) {
  std::vector<ConfigKey> keys = {
      DurationKey("mass_silence_wait", config.core.mass_silence_wait, Millis(0)),
      DurationKey("abandon_timeout", config.core.abandon_timeout, Millis(500)),
      ParsedKey("max_relocations", config.core.max_relocations, Between(0, 1000)),
      ParsedKey("max_jobs_per_user", config.core.max_jobs_per_user, Between(1, 1'000'000)),
      DurationKey("prepare_timeout", config.core.prepare_timeout, Millis(500)),
      DurationKey("setup_timeout", config.core.setup_timeout, Millis(500)),
      DurationKey("save_interval", config.core.save_interval, std::chrono::seconds(1)),
      ParsedKey("snapshot_limit", config.snapshot_limit_mib, SizeFrom(1)),
      ParsedKey("file_store", *config.file_store.mutable_url(), ParseFileStore),
      {"s3", [&](const YamlNode& node) { return ReadS3(node, config.file_store); }},
      PathKey("buckets_dir", *config.site.mutable_buckets_dir()),
      {"presets", [&](const YamlNode& node) { return ReadPresets(node, config.site); }},
      ListKey("admins", config.access.admins, ParseAdmins),
      DurationKey("max_token_ttl", config.access.max_token_ttl, std::chrono::seconds(1)),
      ParsedKey("show_commands", config.access.show_commands, ParseBool),
      DurationKey("reboot_timeout", config.core.reboot_timeout, std::chrono::seconds(1)),
      DurationKey("idle_gpu_after", config.idle_gpu_after, std::chrono::seconds(1)),
      DurationKey("stall_after", config.stall_after, std::chrono::seconds(1)),
      DurationKey("straggler_after", config.straggler_after, std::chrono::seconds(3)),
      DurationKey("peer_timeout", config.core.peer_timeout, Millis(0)),
      DurationKey("link_timeout", config.core.link_timeout, Millis(0)),
      DurationKey("suspect_for", config.core.suspect_for, Millis(0)),
      ParsedKey("drain_after_faults", config.core.drain_after_faults, Between(0, 20)),
      ParsedKey("max_drained_percent", config.core.max_drained_percent, Between(0, 100)),
      DurationKey("resize_interval", config.core.resize_interval, std::chrono::seconds(1)),
      {"notify", [&](const YamlNode& node) { return ReadNotifyConfig(node, config.notify); }},
      {"signatures",
       [&](const YamlNode& node) -> Status {
         MUSTER_ASSIGN(config.core.signatures, diagnosis::ReadSignatures(node));
         return {};
       }},
      {"hooks",
       [&](const YamlNode& node) -> Status {
         MUSTER_ASSIGN(config.hooks, ReadHooks(node));
         return {};
       }},
  };
  std::ranges::move(RulesKeys(config.core.rules), std::back_inserter(keys));
  return keys;
}

}  // namespace

Result<Config> ReadConfig(const std::vector<std::string>& paths) {
  std::vector<ConfigSource> sources;
  for (const std::string& path : paths) {
    auto bytes = ReadFile(path, kMaxYamlBytes);
    if (!bytes.ok()) return Invalid(bytes.error().message);
    sources.push_back({path, std::move(*bytes)});
  }
  MUSTER_ASSIGN(Config config, ParseConfig(sources));
  config.paths = paths;
  return config;
}

Result<Config> ParseConfig(const std::vector<ConfigSource>& sources) {
  Config config;
  config.core.reads_logs = true;
  std::vector<ConfigKey> keys = {
      PathKey("state_dir", config.state_dir),
      PathKey("socket", config.socket),
      ParsedKey("listen", config.listen, ParseListen),
      PathKey("key_dir", config.key_dir),
      {"tls", [&](const YamlNode& node) { return ReadTls(node, config.tls); }},
      ParsedKey("console_url", config.console_url, ParseConsoleUrl),
      PathKey("files_dir", config.core.files_dir),
      DurationKey("node_timeout", config.core.node_timeout, Millis(500)),
      ParsedKey("log_quota", config.core.log_quota_mib, SizeFrom(2)),
      ParsedKey("disk_reserve", config.disk_reserve_mib, SizeFrom(4)),
      DurationKey("keep_jobs_for", config.retention.age, std::chrono::seconds(1)),
      ParsedKey("keep_jobs", config.retention.jobs, Between(1, 10'000'000)),
      ParsedKey("keep_logs", config.retention.logs_mib, SizeFrom(1)),
      DurationKey("retention_interval", config.retention.interval, Millis(100)),
      DurationKey("attend_timeout", config.attend_timeout, Millis(500)),
      DurationKey("history_interval", config.history_interval, std::chrono::seconds(1)),
      ListKey("shared_paths", config.core.shared_paths, ParseSharedPath),
      ParsedKey("blob_quota", config.blob_quota_mib, SizeFrom(1)),
      ListKey("submit_hosts", config.access.submit_hosts, ExpandHostList),
      ParsedKey("single_user", config.access.single_user, ParseBool),
      DurationKey("certificate_lifetime", config.certificate_lifetime, std::chrono::seconds(2)),
  };
  std::ranges::move(LiveKeys(config), std::back_inserter(keys));
  for (ConfigKey& key : keys) {
    key.read = [&config, name = key.name, read = std::move(key.read)](const YamlNode& node) {
      config.written[name] = Canonical(node);
      return read(node);
    };
  }
  for (const auto& [place, bytes] : sources) MUSTER_TRY(ReadConfigBytes(bytes, place, keys));
  MUSTER_TRY(CheckRules(config.core.rules));
  MUSTER_TRY(CompleteFileStore(config));
  if (config.core.node_timeout > std::chrono::hours(24)) {
    return Invalid("node_timeout is over the limit of 24h");
  }
  if (config.key_dir.empty()) config.key_dir = config.state_dir + "/keys";
  if (IsWithin(config.key_dir, config.StoreDir()))
    return Invalid("key_dir is within the store that its key protects");
  if (config.core.files_dir.empty()) config.core.files_dir = config.state_dir + "/files";
  return config;
}

Reloaded ApplyReloadedConfig(const Config& fresh, Config& config) {
  const std::vector<ConfigKey> live = LiveKeys(config);
  std::map<std::string, std::string> now = fresh.written;
  for (const auto& [name, text] : config.written) now.try_emplace(name);
  Reloaded keys;
  for (const auto& [name, text] : now) {
    if (config.written[name] == text) continue;
    const bool is_live = std::ranges::count(live, name, &ConfigKey::name) != 0;
    (is_live ? keys.changed : keys.need_restart).push_back(name);
    if (is_live) config.written[name] = text;
  }
  const core::Settings old = std::exchange(config.core, fresh.core);
  config.core.node_timeout = old.node_timeout;
  config.core.log_quota_mib = old.log_quota_mib;
  config.core.files_dir = old.files_dir;
  config.core.shared_paths = old.shared_paths;
  config.snapshot_limit_mib = fresh.snapshot_limit_mib;
  config.site = fresh.site;
  config.file_store = fresh.file_store;
  config.idle_gpu_after = fresh.idle_gpu_after;
  config.stall_after = fresh.stall_after;
  config.straggler_after = fresh.straggler_after;
  config.hooks = fresh.hooks;
  config.notify = fresh.notify;
  config.access.admins = fresh.access.admins;
  config.access.max_token_ttl = fresh.access.max_token_ttl;
  config.access.show_commands = fresh.access.show_commands;
  return keys;
}

}  // namespace muster::scheduler

#include "jobspec/formats/slurm_values.h"

#include <algorithm>

#include "common/base/text.h"
#include "jobspec/model/limits.h"

namespace muster::jobspec {
namespace {

// "[TYPE:]N", or also "TYPE" and "" where the count has a default.
Result<uint32_t> ParseGpus(std::string_view text, bool count_is_optional, std::string& type) {
  const size_t colon = text.rfind(':');
  const bool has_count = !count_is_optional || colon != std::string_view::npos || ParseDigits(text);
  const std::string named(has_count ? text.substr(0, colon == std::string_view::npos ? 0 : colon) : text);
  const auto count = has_count ? ParseInteger(text.substr(colon + 1), 0, kMaxProcesses) : 1;
  if (!count.ok())
    return Invalid(count.error().message,
                   "write N or TYPE:N, such as 8 or a100:8; for a part of a GPU, --gres=shard:N");
  if (!named.empty() && !type.empty() && Lower(named) != Lower(type))
    return Invalid("a job has GPUs of one type", "a Muster spec can have a role for each");
  if (!named.empty()) type = named;
  return static_cast<uint32_t>(*count);
}

Status ReadGres(const std::string& text, GpuRequest& request) {
  for (std::string_view item : Split(text, ',')) {
    item = Trim(item);
    if (item.starts_with("gres:") || item.starts_with("gres/")) item.remove_prefix(5);
    if (Lower(item.substr(0, item.find(':'))) == "gpu") {
      MUSTER_ASSIGN(const uint32_t count,
                    ParseGpus(item.substr(std::min<size_t>(item.size(), 4)), true, request.type));
      request.per_node += count;
    } else if (Lower(item.substr(0, item.find(':'))) == "shard") {
      MUSTER_ASSIGN(const uint32_t count,
                    ParseGpus(item.substr(std::min<size_t>(item.size(), 6)), true, request.type));
      request.shards += count;
    } else if (!item.empty() && Lower(item) != "none") {
      request.ineffective.push_back("--gres=" + Printable(item));
    }
  }
  return {};
}

// At commas that are not in quotes, which are removed.
std::vector<std::string> SplitQuoted(std::string_view text) {
  std::vector<std::string> items(1);
  char quote = 0;
  for (const char c : text) {
    if (quote == 0 && c == ',') {
      items.emplace_back();
    } else if (c == quote || (quote == 0 && (c == '"' || c == '\'') &&
                              (items.back().empty() || items.back().ends_with('=')))) {
      quote = quote == 0 ? c : '\0';
    } else {
      items.back() += c;
    }
  }
  return items;
}

}  // namespace

Result<GpuRequest> ReadGpus(const SlurmOptions& options) {
  GpuRequest request;
  if (const Status read = ReadGres(options.Value("gres"), request); !read.ok())
    return read.error().At(options.Find("gres")->place);
  for (const auto& [name, count] : {std::pair("gpus", &request.total),
                                    {"gpus-per-node", &request.per_node},
                                    {"gpus-per-task", &request.per_task}}) {
    if (!options.Has(name)) continue;
    const auto parsed = ParseGpus(options.Value(name), false, request.type);
    if (!parsed.ok()) return parsed.error().At(options.Find(name)->place);
    *count = *parsed;
  }
  const std::string binding = options.Value("gpu-bind");
  if (!binding.empty() && binding != "none" && binding != "single:1" && !binding.starts_with("per_task:"))
    request.ineffective.emplace_back("--gpu-bind");
  const bool has_whole_gpus = request.total + request.per_node + request.per_task > 0;
  if (has_whole_gpus && request.shards > 0)
    return Invalid(options.Find("gres")->place + ": a job has either GPUs or shards", "drop one of the two");
  if (!has_whole_gpus && request.shards == 0) request.type.clear();
  return request;
}

Result<std::pair<uint32_t, uint32_t>> ReadNodeRange(const SlurmOptions& options) {
  if (!options.Has("nodes")) return std::pair(0U, 0U);
  const std::string text = options.Value("nodes");
  const auto ends = Split(text, '-');
  const auto fewest = ParseInteger(ends.front(), 1, kMaxReplicas);
  const auto most = ParseInteger(ends.back(), fewest.ok() ? *fewest : 1, kMaxReplicas);
  if (ends.size() <= 2 && fewest.ok() && most.ok())
    return std::pair(static_cast<uint32_t>(*fewest), static_cast<uint32_t>(*most));
  return Invalid(options.Find("nodes")->place + ": " + Quoted(text) + " is not a number of nodes",
                 "write N or MIN-MAX, from 1 to " + std::to_string(kMaxReplicas));
}

Result<std::string> ReadNodes(const SlurmOptions& options, std::string_view name, const std::string& dir) {
  const auto* given = name == "nodelist" ? options.Last({name, "nodefile"}) : options.Find(name);
  if (given == nullptr) return std::string();
  if (given->name != "nodefile" && given->value.find('/') == std::string::npos) return given->value;
  if (dir.empty())
    return Invalid(given->place + ": the scheduler cannot read that", "list the nodes themselves");
  const auto names = ReadFile(Resolve(dir, given->value), kMaxScriptBytes);
  auto text = names.ok() ? NormalizeTextFile(*names) : names;
  return text.ok() ? text : text.error().At(given->place);
}

Result<uint32_t> ReadTimeLimit(const SlurmOptions& options) {
  const std::string text = Lower(Trim(options.Value("time")));
  if (!options.Has("time") || text == "-1" || text == "infinite" || text == "unlimited") return 0;
  const auto limit = ParseDuration(text, std::chrono::minutes(1));
  if (!limit.ok()) return limit.error().At(options.Find("time")->place);
  return static_cast<uint32_t>(std::chrono::ceil<std::chrono::minutes>(*limit).count() * 60);
}

Result<std::string> ParseOpenMode(const std::string& text) {
  for (const std::string mode : {"", "append", "truncate"}) {
    if (mode.starts_with(Lower(text))) return mode;
  }
  return Invalid("--open-mode: " + Quoted(text) + " is neither append nor truncate");
}

// What follows a colon is about cores, and a comma about packing.
Result<bool> IsCyclic(const std::string& distribution) {
  const std::string nodes = Lower(distribution.substr(0, distribution.find_first_of(":,")));
  if (nodes.empty() || nodes == "*" || nodes == "block" || nodes == "pack" || nodes == "nopack" ||
      nodes == "cyclic")
    return nodes == "cyclic";
  return Invalid("--distribution: " + Quoted(distribution) + " is not supported", "use block or cyclic");
}

ExportList ParseExport(const std::string& text, const Environment& environment) {
  ExportList list{.all = text.empty()};
  for (const std::string& item : SplitQuoted(text)) {
    const size_t equals = item.find('=');
    const std::string name(Trim(item.substr(0, equals)));
    if (equals != std::string::npos) {
      list.variables[name] = item.substr(equals + 1);
    } else if (Upper(name) == "ALL") {
      list.all = true;
    } else if (environment.contains(name) && !name.starts_with("MUSTER_") && name != "CUDA_VISIBLE_DEVICES") {
      list.variables[name] = environment.at(name);
    }
  }
  return list;
}

ImageRequest ReadImage(const SlurmOptions& options, const Environment& environment) {
  ImageRequest request;
  if (const auto* given = options.Last({"container-image", "image"})) request.image = given->value;
  for (const std::string_view scheme : {"docker://", "docker:"}) {
    // "docker:24" is a name and its tag.
    if (request.image.starts_with(scheme) && (options.Has("image") || scheme.ends_with('/')))
      request.image.erase(0, scheme.size());
  }
  if (const size_t hash = request.image.find('#'); hash != std::string::npos) {
    request.image[hash] = '/';
    if (const size_t at = request.image.find('@'); at < hash) request.image.erase(0, at + 1);
  }
  const std::string mounts =
      options.Value("container-mounts") + "," + ReplaceAll(options.Value("volume"), ";", ",");
  for (const std::string_view mount : Split(mounts, ',')) {
    const auto parts = Split(Trim(mount), ':');
    const bool is_read_only = parts.size() == 3 && std::ranges::count(Split(parts[2], '+'), "ro") != 0;
    if (parts.size() == 3)
      request.mounts.push_back(Join(std::span(parts).first(2), ":") + (is_read_only ? ":ro" : ""));
    if (parts.size() != 3 && !parts[0].empty()) request.mounts.emplace_back(mount);
  }
  const auto* home = options.Last({"container-mount-home", "no-container-mount-home"});
  if (home != nullptr && home->name == "container-mount-home" && environment.contains("HOME"))
    request.mounts.push_back(environment.at("HOME"));
  const std::string names = options.Value("container-env");
  for (const std::string_view name : Split(names, ',')) {
    if (environment.contains(std::string(Trim(name)))) request.variables.emplace_back(Trim(name));
  }
  return request;
}

}  // namespace muster::jobspec

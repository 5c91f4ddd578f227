#include "client/local/shape.h"

#include "apiclient/endpoint.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/config/config_file.h"
#include "common/os/files.h"

namespace muster::local {
namespace {

constexpr const char* kHeading = "# Written by `muster up`, which overwrites any change.\n";

std::string ShapePath(const std::string& dir) { return dir + "/cluster.yaml"; }

std::string Sizes(const Shape& shape) {
  std::string text;
  if (shape.cpus) text += Format("cpus: {}\n", *shape.cpus);
  if (shape.memory_mib) text += Format("mem: {}\n", *shape.memory_mib);
  if (shape.gpus) text += Format("gpus: {}\n", *shape.gpus);
  return text;
}

}  // namespace

Result<Shape> LoadShape(const std::string& dir) {
  Shape shape;
  const auto number = Between(0, INT32_MAX);
  const std::vector<ConfigKey> keys = {ParsedKey("nodes", shape.nodes, number),
                                       ParsedKey("cpus", shape.cpus, number),
                                       ParsedKey("mem", shape.memory_mib, ParseMebibytes),
                                       ParsedKey("gpus", shape.gpus, number),
                                       ParsedKey("port", shape.port, number),
                                       ParsedKey("unshared", shape.unshared, ParseBool),
                                       PathKey("config", shape.config)};
  if (Exists(ShapePath(dir))) MUSTER_TRY(ReadConfigFile(ShapePath(dir), keys));
  return shape;
}

Status SaveShape(const std::string& dir, const Shape& shape) {
  const std::string config = shape.config.empty() ? "" : "config: " + YamlQuote(shape.config) + "\n";
  return ReplaceFile(ShapePath(dir), Format("{}nodes: {}\nport: {}\nunshared: {}\n{}{}", kHeading,
                                            shape.nodes, shape.port, shape.unshared, Sizes(shape), config));
}

std::string NodeName(uint32_t index) { return Format("node-{}", index); }

std::string SchedulerConfig(const std::string& dir, const Shape& shape) {
  return Format(
      "{}state_dir: {}\nsocket: {}\nfiles_dir: {}\nbuckets_dir: {}\nlisten: 127.0.0.1:{}\nshared_paths: "
      "[{}]\nsingle_user: true\n",
      kHeading, YamlQuote(dir + "/scheduler"), YamlQuote(client::LocalEndpoint(dir).socket),
      YamlQuote(dir + "/files"), YamlQuote(dir + "/buckets"), shape.port, shape.unshared ? "" : "/");
}

std::string AgentConfig(const std::string& dir, const Shape& shape, uint32_t index,
                        const std::string& scheduler) {
  // Slurm's lists tell the nodes apart by these.
  const std::string address =
      scheduler.starts_with("127.") ? Format("address: 127.0.{}.{}\n", index / 250, index % 250 + 1) : "";
  return Format(
      "{}name: {}\nscheduler: {}\nstate_dir: {}\ncache_dir: {}\ntoken_file: {}\nslot: {}\nslots: "
      "{}\nsimulate_gpus: true\ngpu_sharing: true\nallow_root: true\nprivate_tmp: false\nreboot_command: "
      "none\n{}",
      kHeading, NodeName(index), YamlQuote(scheduler), YamlQuote(dir + "/" + NodeName(index)),
      YamlQuote(dir + "/cache"), YamlQuote(dir + "/join-token"), index, shape.nodes, address + Sizes(shape));
}

bool IsLocalConfig(std::string_view text) { return text.starts_with(kHeading); }

Status CheckUserConfig(const std::string& path, const std::string& content) {
  MUSTER_ASSIGN(const std::string text, NormalizeTextFile(content));
  MUSTER_ASSIGN(const YamlNode root, ParseYaml(text, path));
  for (const YamlNode& entry : root.children) {
    if (entry.NormalKey() != "state_dir" && entry.NormalKey() != "socket") continue;
    return Invalid(entry.place + ": `muster up` sets " + entry.NormalKey() + " itself",
                   "drop it; MUSTER_DIR says where the cluster lies");
  }
  return {};
}

}  // namespace muster::local

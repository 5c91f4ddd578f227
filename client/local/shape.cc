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
                                       ParsedKey("schedulers", shape.schedulers, Between(1, kMaxSchedulers)),
                                       ParsedKey("subnet", shape.subnet, number),
                                       ParsedKey("unshared", shape.unshared, ParseBool),
                                       PathKey("config", shape.config)};
  if (Exists(ShapePath(dir))) MUSTER_TRY(ReadConfigFile(ShapePath(dir), keys));
  return shape;
}

Status SaveShape(const std::string& dir, const Shape& shape) {
  const std::string config = shape.config.empty() ? "" : "config: " + YamlQuote(shape.config) + "\n";
  const std::string standbys =
      shape.schedulers == 1 ? "" : Format("schedulers: {}\nsubnet: {}\n", shape.schedulers, shape.subnet);
  return ReplaceFile(ShapePath(dir),
                     Format("{}nodes: {}\nport: {}\nunshared: {}\n{}{}{}", kHeading, shape.nodes, shape.port,
                            shape.unshared, Sizes(shape), config, standbys));
}

std::string NodeName(uint32_t index) { return Format("node-{}", index); }

std::string SchedulerName(uint32_t index) { return index == 0 ? "scheduler" : Format("scheduler-{}", index); }

net::HostPort SchedulerAddress(const Shape& shape, uint32_t index) {
  return {shape.schedulers == 1 ? "127.0.0.1"
                                : Format("127.{}.{}.{}", shape.subnet >> 8, shape.subnet & 0xFF, index + 1),
          shape.port};
}

std::string SchedulerConfig(const std::string& dir, const Shape& shape, uint32_t index) {
  return Format(
      "{}state_dir: {}\nsocket: {}\nfiles_dir: {}\nbuckets_dir: {}\nlisten: {}\nshared_paths: "
      "[{}]\nsingle_user: true\n",
      kHeading, YamlQuote(dir + "/" + SchedulerName(index)), YamlQuote(client::LocalSocket(dir, index)),
      YamlQuote(dir + "/files"), YamlQuote(dir + "/buckets"), SchedulerAddress(shape, index).Text(),
      shape.unshared ? "" : "/");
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

Status CheckUserConfig(const Shape& shape, const std::string& content) {
  MUSTER_ASSIGN(const std::string text, NormalizeTextFile(content));
  MUSTER_ASSIGN(const YamlNode root, ParseYaml(text, shape.config));
  for (const YamlNode& entry : root.children) {
    if (entry.NormalKey() != "state_dir" && entry.NormalKey() != "socket" &&
        (entry.NormalKey() != "listen" || shape.schedulers == 1))
      continue;
    return Invalid(entry.place + ": `muster up` sets " + entry.NormalKey() + " itself",
                   "drop it; MUSTER_DIR says where the cluster lies");
  }
  return {};
}

}  // namespace muster::local

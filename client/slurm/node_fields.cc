#include "client/slurm/node_fields.h"

#include <algorithm>
#include <map>

#include "common/base/format.h"
#include "common/base/text.h"

namespace muster::slurm {

std::string NodeState(const pb::Node& node) {
  if (node.state() == pb::NodeState::DOWN) return "down*";
  if (node.state() == pb::NodeState::DRAINED) return "drained";
  if (node.state() == pb::NodeState::DRAINING) return "draining";
  const std::string mark = node.state() == pb::NodeState::UNREACHABLE ? "*" : "";
  if (node.jobs().empty()) return "idle" + mark;
  return (node.cpus_allocated() >= node.cpus() ? "allocated" : "mixed") + mark;
}

std::string NodeGres(const pb::Node& node, bool only_used) {
  if (node.gpus().empty()) return "(null)";
  const auto free = std::ranges::count(node.gpus(), pb::Node::Device::FREE, &pb::Node::Device::state);
  double shared = 0;
  for (const pb::Node::Device& gpu : node.gpus()) {
    if (!only_used && gpu.sharable()) ++shared;
    for (const auto& tenant : gpu.tenants()) shared += only_used ? tenant.share() : 0;
  }
  return Format("gpu:{}{}", node.gpus_size() - (only_used ? free : 0),
                shared > 0 ? Format(",shard:{:.0f}", shared * node.shards_per_gpu()) : "");
}

std::string NodeFeatures(const pb::Node& node) {
  std::vector<std::string> features;
  for (const auto& [key, value] : std::map(node.labels().begin(), node.labels().end()))
    features.push_back(value.empty() ? key : key + "=" + value);
  return features.empty() ? "(null)" : Join(features, ",");
}

}  // namespace muster::slurm

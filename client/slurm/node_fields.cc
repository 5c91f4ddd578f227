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

std::string NodeTres(const pb::Node& node, bool only_used) {
  const auto free = std::ranges::count(node.gpus(), pb::Node::Device::FREE, &pb::Node::Device::state);
  const auto gpus = node.gpus_size() - (only_used ? free : 0);
  if (only_used && node.jobs().empty()) return "";
  return Format("cpu={},mem={}M{}", only_used ? node.cpus_allocated() : node.cpus(),
                only_used ? node.memory_allocated_mib() : node.memory_mib(),
                gpus > 0 ? Format(",gres/gpu={}", gpus) : "");
}

std::vector<std::string> NodeStateFlags(const pb::Node& node) {
  if (node.state() == pb::NodeState::DOWN) return {"DOWN", "NOT_RESPONDING"};
  std::vector<std::string> flags = {node.jobs().empty()                    ? "IDLE"
                                    : node.cpus_allocated() >= node.cpus() ? "ALLOCATED"
                                                                           : "MIXED"};
  if (node.state() != pb::NodeState::READY)
    flags.emplace_back(node.state() == pb::NodeState::UNREACHABLE ? "NOT_RESPONDING" : "DRAIN");
  return flags;
}

std::string NodeFeatures(const pb::Node& node) {
  std::vector<std::string> features;
  for (const auto& [key, value] : std::map(node.labels().begin(), node.labels().end()))
    features.push_back(value.empty() ? key : key + "=" + value);
  return features.empty() ? "(null)" : Join(features, ",");
}

NodeTally TallyOf(const std::vector<const pb::Node*>& nodes, bool of_cpus) {
  NodeTally sums;
  for (const pb::Node* node : nodes) {
    const uint32_t all = of_cpus ? node->cpus() : 1;
    const uint32_t used = of_cpus ? std::min(node->cpus_allocated(), all) : !node->jobs().empty();
    sums.allocated += used;
    (node->state() == pb::NodeState::READY ? sums.idle : sums.other) += all - used;
    sums.total += all;
  }
  return sums;
}

}  // namespace muster::slurm

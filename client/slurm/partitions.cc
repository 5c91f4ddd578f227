#include "client/slurm/partitions.h"

#include <algorithm>
#include <set>

#include "client/requests/jobs.h"
#include "common/base/text.h"
#include "jobspec/model/gpus.h"
#include "jobspec/model/hostlist.h"

namespace muster::slurm {

Result<Partitions> Partitions::List(client::Client& client) {
  Partitions partitions;
  MUSTER_ASSIGN(partitions.queues_,
                client.Call<pb::ListQueuesResponse>("ListQueues", pb::ListQueuesRequest()));
  MUSTER_ASSIGN(partitions.nodes_, client::ListAllNodes(client));
  return partitions;
}

std::vector<const pb::Node*> Partitions::NodesOf(const pb::Queue& queue) const {
  const std::set<std::string_view> names(queue.nodes().begin(), queue.nodes().end());
  std::vector<const pb::Node*> members;
  for (const pb::Node& node : nodes()) {
    if (names.contains(node.name())) members.push_back(&node);
  }
  return members;
}

std::string Partitions::HostsOf(const pb::Queue& queue) const {
  std::vector<std::string> hosts;
  for (const pb::Node* node : NodesOf(queue)) hosts.push_back(node->host());
  return CompressHostList(hosts);
}

Totals Partitions::TotalsOf(const pb::Queue& queue) const {
  Totals totals;
  for (const pb::Node* node : NodesOf(queue)) {
    ++totals.nodes;
    totals.cpus += node->cpus();
    totals.memory_mib += node->memory_mib();
    totals.milligpus += node->gpus_size() * jobspec::kWholeGpu;
  }
  return totals;
}

std::string Partitions::NamesOf(const pb::Node& node) const {
  std::vector<std::string_view> names;
  for (const pb::Queue& queue : queues()) {
    if (std::ranges::count(queue.nodes(), node.name()) != 0) names.emplace_back(queue.name());
  }
  return Join(names, ",");
}

}  // namespace muster::slurm

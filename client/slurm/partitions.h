// Slurm's partitions, which are Muster's queues, with the nodes in each.
#pragma once

#include <vector>

#include "apiclient/client.h"
#include "client/slurm/job_fields.h"
#include "proto/sharing_api.pb.h"

namespace muster::slurm {

class Partitions {
 public:
  static Result<Partitions> List(client::Client& client);

  [[nodiscard]] const auto& queues() const { return queues_.queues(); }
  [[nodiscard]] const auto& nodes() const { return nodes_.nodes(); }
  [[nodiscard]] std::vector<const pb::Node*> NodesOf(const pb::Queue& queue) const;
  // As a compressed list.
  [[nodiscard]] std::string HostsOf(const pb::Queue& queue) const;
  [[nodiscard]] Totals TotalsOf(const pb::Queue& queue) const;
  // The names of the queues that `node` is in, separated by commas.
  [[nodiscard]] std::string NamesOf(const pb::Node& node) const;

 private:
  pb::ListQueuesResponse queues_;
  pb::ListNodesResponse nodes_;
};

}  // namespace muster::slurm

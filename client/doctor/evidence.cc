#include "client/doctor/evidence.h"

#include <algorithm>
#include <set>

#include "client/requests/jobs.h"
#include "common/base/text.h"
#include "common/os/process.h"
#include "proto/sharing_api.pb.h"
#include "proto/storage_api.pb.h"

namespace muster::doctor {
namespace {

constexpr size_t kMaxUsers = 256;
// So that a request stays well below the API's limit.
constexpr size_t kExamsPerRequest = 256;

Result<std::vector<std::string>> KnownUsers(client::Client& client, const pb::Cluster& cluster) {
  MUSTER_ASSIGN(const auto listing,
                client.Call<pb::ListSharesResponse>("ListShares", pb::ListSharesRequest()));
  std::set<std::string> users = {cluster.user(), Printable(GetEnv("SUDO_USER"))};
  for (const pb::Share& share : listing.shares()) {
    if (share.kind() == "user" && users.size() < kMaxUsers) users.insert(share.name());
  }
  for (const char* nobody : {"", "*", "_muster"}) users.erase(nobody);
  return std::vector(users.begin(), users.end());
}

Result<std::vector<pb::ProbeResult>> Examine(client::Client& client, const std::vector<pb::ProbeOrder>& exams,
                                             Evidence& evidence) {
  std::vector<pb::ProbeResult> results;
  size_t next = 0;
  do {
    pb::ExamineNodesRequest request;
    for (const size_t end = std::min(exams.size(), next + kExamsPerRequest); next < end; ++next)
      *request.add_exams() = exams[next];
    MUSTER_ASSIGN(const auto response, client.Call<pb::ExamineNodesResponse>("ExamineNodes", request));
    results.insert(results.end(), response.results().begin(), response.results().end());
    evidence.scheduler_disk = response.disk();
  } while (next < exams.size());
  return results;
}

// All use the same strides, so that each node is also tried equally often.
std::vector<pb::ProbeOrder> PlanConnections(const std::vector<const pb::ProbeResult*>& ring) {
  std::vector<pb::ProbeOrder> exams;
  for (size_t from = 0; ring.size() > 1 && from < ring.size(); ++from) {
    pb::ProbeOrder& probe = exams.emplace_back();
    probe.set_node(ring[from]->node());
    const size_t peers = std::min(kPeersTried, ring.size() - 1);
    for (size_t i = 0; i < peers; ++i) {
      const pb::ProbeResult& peer = *ring[(from + 1 + i * (ring.size() - 1) / peers) % ring.size()];
      for (const uint32_t port : peer.open_ports()) {
        pb::ProbeOrder::Target& target = *probe.add_targets();
        target.set_node(peer.node());
        target.set_port(port);
      }
    }
  }
  return exams;
}

Status TryConnections(client::Client& client, Evidence& evidence) {
  std::vector<const pb::ProbeResult*> ring;
  for (const pb::Node& node : evidence.nodes) {
    const pb::ProbeResult& probe = evidence.exams[node.name()];
    if (probe.error().empty() && node.cpus() > 0) ring.push_back(&probe);
  }
  MUSTER_ASSIGN(const auto results, Examine(client, PlanConnections(ring), evidence));
  for (const pb::ProbeResult& result : results) {
    evidence.exams[result.node()].set_error(result.error());
    *evidence.exams[result.node()].mutable_unreachable() = result.unreachable();
  }
  return {};
}

}  // namespace

Result<Evidence> Gather(client::Client& client, const std::vector<std::string>& nodes,
                        std::vector<std::string> users) {
  if (users.size() > kMaxUsers) return Invalid("more than 256 users are named");
  Evidence evidence;
  MUSTER_ASSIGN(evidence.cluster, client.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest()));
  MUSTER_ASSIGN(const pb::ListNodesResponse listing, client::ListAllNodes(client));
  if (nodes.empty()) evidence.nodes.assign(listing.nodes().begin(), listing.nodes().end());
  for (const std::string& name : nodes) {
    const auto node = std::ranges::find(listing.nodes(), name, &pb::Node::name);
    if (node == listing.nodes().end())
      return Error{ErrorCode::kNotFound, "there is no node " + Quoted(name), "`muster nodes` lists them"};
    evidence.nodes.push_back(*node);
  }
  pb::GetStorageRequest brief;
  brief.set_brief(true);
  if (const auto storage = client.Call<pb::Storage>("GetStorage", brief); storage.ok())
    evidence.file_store_trouble = storage->file_store().trouble();
  if (!evidence.cluster.admin()) return evidence;

  if (users.empty()) {
    MUSTER_ASSIGN(users, KnownUsers(client, evidence.cluster));
  }
  std::vector<pb::ProbeOrder> exams;
  for (const pb::Node& node : evidence.nodes) {
    exams.emplace_back().set_node(node.name());
    for (const std::string& user : users) exams.back().add_users(Printable(user));
  }
  MUSTER_ASSIGN(const auto results, Examine(client, exams, evidence));
  for (const pb::ProbeResult& result : results) evidence.exams[result.node()] = result;
  MUSTER_TRY(TryConnections(client, evidence));
  return evidence;
}

}  // namespace muster::doctor

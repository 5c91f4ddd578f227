#include <algorithm>
#include <set>

#include "client/cli/command.h"
#include "client/cli/terminal.h"
#include "common/format.h"
#include "common/net/event_loop.h"
#include "common/text.h"
#include "common/timestamps.h"
#include "common/version.h"
#include "proto/cli.pb.h"

namespace muster::cli {
namespace {

std::string GpuText(const pb::Node& node) {
  if (node.gpus().empty()) return "-";
  std::set<std::string> models;
  for (const pb::Node::Device& gpu : node.gpus()) models.insert(gpu.simulated() ? "simulated" : gpu.model());
  return Format("{}/{} {}", std::ranges::count_if(node.gpus(), &pb::Node::Device::has_job), node.gpus_size(),
                Join(models, ", "));
}

Result<int> Nodes(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::ListNodesResponse listing, client::ListAllNodes(client));
  if (given.Has("json")) {
    PrintJson(listing, "nodes");
    return 0;
  }
  Table table({"NAME", "STATE", "ADDRESS", "CPUS", "MEMORY", "GPUS", "JOBS", "NOTE"});
  for (const pb::Node& node : listing.nodes()) {
    const std::string reserved =
        node.memory_allocated_mib() > 0 ? FormatMebibytes(node.memory_allocated_mib()) : "0";
    table.Add({node.name(),
               {pb::NodeState::Value_Name(node.state()),
                node.state() == pb::NodeState::READY ? Style::kGood : Style::kBad},
               node.address(),
               Format("{}/{}", node.cpus_allocated(), node.cpus()),
               reserved + "/" + FormatMebibytes(node.memory_mib()),
               GpuText(node),
               node.jobs().empty() ? "-" : Shorten(Join(node.jobs(), ","), 24),
               node.reason().empty() && !node.confined() ? "unconfined" : node.reason()});
  }
  Print(table.Text());
  return 0;
}

Result<int> Runtimes(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const auto listing,
                client.Read<pb::ListRuntimesResponse>("ListRuntimes", pb::ListRuntimesRequest()));
  Table table({"NAME", "DESCRIPTION"});
  for (const pb::Runtime& runtime : listing.runtimes()) {
    table.Add({runtime.name(), runtime.description() + (runtime.is_default() ? " (default)" : "")});
  }
  given.Has("json") ? PrintJson(listing, "runtimes") : Print(table.Text());
  return 0;
}

Result<int> Version(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  pb::Versions versions;
  versions.set_version(std::string(kVersion));
  if (auto client = Connect(); client.ok()) {
    const auto cluster =
        client->Read<pb::Cluster>("GetCluster", pb::GetClusterRequest(), net::MonotonicNow());
    if (cluster.ok()) versions.set_scheduler(cluster->version());
  }
  const std::string scheduler =
      versions.has_scheduler() ? "scheduler " + Printable(versions.scheduler()) + "\n" : "";
  given.Has("json") ? PrintJson(versions) : Print(Format("muster {}\n{}", kVersion, scheduler));
  return 0;
}

std::vector<Flag> TokenFlags() {
  return {
      {.name = "join", .help = "A token that lets nodes join, and nothing else"},
      {.name = "ttl", .value = "DURATION", .help = "How long it holds (default: 1h with --join, else 30d)"}};
}

Result<int> CreateToken(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  pb::CreateTokenRequest request;
  request.set_join(given.Has("join"));
  if (given.Has("ttl")) {
    MUSTER_ASSIGN(const Millis ttl, given.Duration("ttl"));
    if (ttl < std::chrono::seconds(1)) return Invalid("--ttl must be at least 1s");
    request.set_ttl_s(static_cast<uint32_t>(ttl.count() / 1000));
  }
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::Token token, client.Call<pb::Token>("CreateToken", request));
  given.Has("json") ? PrintJson(token) : Print(token.token() + "\n");
  Note("it holds until " + FormatLocal(token.expires_at()));
  return 0;
}

}  // namespace

std::vector<Command> ClusterCommands() {
  return {
      {.name = "nodes",
       .summary = "List the nodes",
       .usage = {"[OPTIONS]"},
       .run = Nodes,
       .details =
           "Resources are shown as allocated/total. On an unconfined node, nothing holds a job to the CPUs\n"
           "and memory that it asked for."},
      {.name = "runtimes",
       .summary = "List the runtimes that --runtime can name",
       .usage = {"[OPTIONS]"},
       .run = Runtimes},
      {.name = "admin token create",
       .summary = "Print a new token, for a node to join with or for MUSTER_TOKEN",
       .usage = {"[OPTIONS]"},
       .flags = TokenFlags,
       .run = CreateToken},
      {.name = "version",
       .summary = "Print the version, and the scheduler's",
       .usage = {"[OPTIONS]"},
       .run = Version}};
}

}  // namespace muster::cli

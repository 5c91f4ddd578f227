#include <algorithm>
#include <set>

#include "client/cli/command.h"
#include "client/cli/terminal.h"
#include "common/format.h"
#include "common/text.h"

namespace muster::cli {
namespace {

std::string GpuText(const pb::Node& node) {
  if (node.gpus().empty()) return "-";
  std::set<std::string> models;
  for (const pb::Node::Device& gpu : node.gpus()) models.insert(gpu.simulated() ? "simulated" : gpu.model());
  return Format("{}/{} {}", std::ranges::count_if(node.gpus(), &pb::Node::Device::has_job), node.gpus_size(),
                Join(models, ", "));
}

std::string NoteText(const pb::Node& node) {
  std::vector<std::string> notes;
  if (!node.reason().empty()) notes.push_back(node.reason());
  for (const pb::Leftover& leftover : node.leftovers()) {
    const std::string note =
        Format("{} replica of job {}", Lower(pb::Leftover::Kind_Name(leftover.kind())), leftover.id().job());
    if (std::ranges::count(notes, note) == 0) notes.push_back(note);
  }
  return notes.empty() && !node.confined() ? "unconfined" : Join(notes, "; ");
}

Result<int> Nodes(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::ListNodesResponse listing, client::ListAllNodes(client));
  MUSTER_ASSIGN(const pb::Cluster cluster, client.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest()));
  if (!cluster.trouble().empty()) Warn(cluster.trouble());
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
               NoteText(node)});
  }
  Print(table.Text());
  return 0;
}

// Trouble with one node does not spare the others.
Result<int> ChangeNodes(const ParsedFlags& given, std::string_view method, auto request) {
  if (given.words.empty()) return Invalid("no node is named", "`muster nodes` lists them");
  MUSTER_ASSIGN(client::Client client, Connect());
  pb::ListNodesResponse done;
  for (const std::string& name : given.words) {
    request.set_node(Printable(name));
    const auto node = client.Change<pb::Node>(method, request);
    if (node.ok()) {
      *done.add_nodes() = *node;
      Note(Format("{} is {}", name,
                  node->state() == pb::NodeState::UNKNOWN ? "removed"
                                                          : Lower(pb::NodeState::Value_Name(node->state()))));
    } else if (node.error().code == ErrorCode::kNotFound || node.error().code == ErrorCode::kConflict) {
      Report(node.error());
    } else {
      return node.error();
    }
  }
  if (given.Has("json")) PrintJson(done, "nodes");
  return std::cmp_equal(done.nodes_size(), given.words.size()) ? 0 : 1;
}

std::vector<Flag> DrainFlags() {
  return {{.name = "reason", .value = "TEXT", .help = "Shown in `muster nodes`"},
          {.name = "evict", .help = "Stop its jobs and start them elsewhere, at no cost to their restarts"}};
}

Result<int> Drain(const ParsedFlags& given) {
  pb::DrainNodeRequest request;
  request.set_reason(Printable(given.Value("reason")));
  request.set_evict(given.Has("evict"));
  return ChangeNodes(given, "DrainNode", request);
}

}  // namespace

std::vector<Command> NodeCommands() {
  return {
      {.name = "nodes",
       .summary = "List the nodes",
       .usage = {"[OPTIONS]"},
       .run = Nodes,
       .details =
           "Resources are shown as allocated/total. On an unconfined node, nothing holds a job to the CPUs\n"
           "and memory that it asked for."},
      {.name = "node drain",
       .summary = "Give nodes no new jobs",
       .usage = {"[OPTIONS] NODE..."},
       .flags = DrainFlags,
       .run = Drain},
      {.name = "node resume",
       .summary = "Give drained nodes jobs again",
       .usage = {"NODE..."},
       .run =
           [](const ParsedFlags& given) {
             return ChangeNodes(given, "ResumeNode", pb::ResumeNodeRequest());
           }},
      {.name = "node remove",
       .summary = "Take nodes out of the cluster, and free their names",
       .usage = {"NODE..."},
       .run =
           [](const ParsedFlags& given) { return ChangeNodes(given, "RemoveNode", pb::RemoveNodeRequest()); },
       .details =
           "A node that is connected must have no jobs. For one that is not, this is your word that\n"
           "nothing runs there: jobs that wait to know that go on. Its certificate no longer counts."}};
}

}  // namespace muster::cli

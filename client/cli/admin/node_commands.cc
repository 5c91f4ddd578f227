#include <algorithm>
#include <map>
#include <set>

#include "client/cli/admin/commands.h"
#include "client/cli/admin/ssh_run.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/model/array.h"
#include "jobspec/model/gpus.h"
#include "jobspec/model/hostlist.h"
#include "proto/upkeep_api.pb.h"

namespace muster::cli {
namespace {

std::string GpuText(const pb::Node& node) {
  if (node.gpus().empty()) return "-";
  std::set<std::string> models;
  for (const pb::Node::Device& gpu : node.gpus()) models.insert(gpu.simulated() ? "simulated" : gpu.model());
  double held = 0;
  for (const pb::Node::Device& gpu : node.gpus()) {
    if (gpu.has_job() && gpu.tenants().empty()) ++held;
    for (const auto& tenant : gpu.tenants()) held += tenant.share();
  }
  return Format("{}/{} {}", jobspec::FormatGpus(held), node.gpus_size(), Join(models, ", "));
}

std::string NodeNoteText(const pb::Node& node, const pb::ListReservationsResponse& calendar) {
  std::vector<std::string> notes;
  for (const pb::ReservationView& each : calendar.reservations()) {
    if (each.state() == "active" && std::ranges::count(each.nodes(), node.name()) > 0)
      notes.push_back((each.maintenance()   ? "maintenance: "
                       : each.whole_nodes() ? "reserved: "
                                            : "GPUs reserved: ") +
                      each.name());
  }
  if (!node.reason().empty()) notes.push_back(node.reason());
  if (node.reboot().phase() == pb::Reboot::QUEUED) notes.emplace_back("waits for its turn to reboot");
  for (const pb::Leftover& leftover : node.leftovers()) {
    const std::string note =
        Format("{} replica of job {}", Lower(pb::Leftover::Kind_Name(leftover.kind())), leftover.id().job());
    if (std::ranges::count(notes, note) == 0) notes.push_back(note);
  }
  std::map<std::string, std::vector<uint32_t>> gpus_by_reason;
  for (const pb::Node::Device& gpu : node.gpus()) {
    const bool is_expected =
        gpu.state() == pb::Node::Device::NOT_READY && node.state() != pb::NodeState::READY;
    if (!gpu.reason().empty() && !is_expected) gpus_by_reason[gpu.reason()].push_back(gpu.index());
  }
  for (const auto& [reason, indices] : gpus_by_reason)
    notes.push_back(
        Format("GPU{} {}: {}", indices.size() > 1 ? "s" : "", jobspec::FormatIndices(indices), reason));
  if (node.suspect() && node.reason().empty())
    notes.push_back("used last, after " + node.faults().rbegin()->message());
  if (node.cpus() == 0) notes.emplace_back("runs no jobs");
  if (node.cpus() > 0 && !node.confined()) notes.emplace_back("unconfined");
  notes.insert(notes.end(), node.warnings().begin(), node.warnings().end());
  return Join(notes, "; ");
}

std::string LabelText(const pb::Node& node) {
  std::vector<std::string> labels;
  for (const auto& [key, value] : std::map(node.labels().begin(), node.labels().end())) {
    labels.push_back(value.empty() ? key : key + "=" + value);
  }
  return labels.empty() ? "-" : Join(labels, ",");
}

std::string ChangeText(const std::string& name, const pb::Node& node, const ParsedFlags& given) {
  if (node.state() == pb::NodeState::UNKNOWN) return name + " is removed";
  std::vector<std::string> states = {
      Format("{} is {}", name, Lower(pb::NodeState::Value_Name(node.state())))};
  const std::vector<std::string> named = given.List("gpu");
  for (const pb::Node::Device& gpu : node.gpus()) {
    if (std::ranges::count(named, gpu.uuid()) + std::ranges::count(named, std::to_string(gpu.index())) == 0) {
      continue;
    }
    states.push_back(Format("GPU {} is {}", gpu.index(),
                            gpu.state() == pb::Node::Device::NOT_READY
                                ? "to be checked"
                                : Lower(pb::Node::Device::State_Name(gpu.state()))));
  }
  if (!node.labels().empty()) states.push_back("its labels are " + LabelText(node));
  return Join(states, "; ");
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
  MUSTER_ASSIGN(const auto calendar,
                client.Call<pb::ListReservationsResponse>("ListReservations", pb::ListReservationsRequest()));
  Table table({"NAME", "STATE", "ADDRESS", "CPUS", "MEMORY", "GPUS", "JOBS", "LABELS", "NOTE"});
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
               LabelText(node),
               NodeNoteText(node, calendar)});
  }
  Print(table.Text());
  return 0;
}

// Trouble with one node does not spare the others.
Result<int> ChangeNodes(const ParsedFlags& given, std::string_view method, auto request) {
  if (given.words.empty()) return Invalid("no node is named", "`muster nodes` lists them");
  MUSTER_ASSIGN(const std::vector<std::string> names, ExpandHostList(Join(given.words, ",")));
  MUSTER_ASSIGN(client::Client client, Connect());
  pb::ListNodesResponse done;
  for (const std::string& name : names) {
    request.set_node(Printable(name));
    const auto node = client.Change<pb::Node>(method, request);
    if (node.ok()) {
      *done.add_nodes() = *node;
      Note(ChangeText(name, *node, given));
    } else if (node.error().code == ErrorCode::kNotFound || node.error().code == ErrorCode::kConflict) {
      Report(node.error());
    } else {
      return node.error();
    }
  }
  if (given.Has("json")) PrintJson(done, "nodes");
  return std::cmp_equal(done.nodes_size(), names.size()) ? 0 : 1;
}

Flag GpuFlag() {
  return {.name = "gpu", .value = "INDEX,...", .help = "Only these GPUs of the node; a UUID will do too"};
}

std::vector<Flag> DrainFlags() {
  return {GpuFlag(),
          {.name = "reason", .value = "TEXT", .help = "Shown in `muster nodes`"},
          {.name = "evict", .help = "Stop its jobs and start them elsewhere, at no cost to their restarts"},
          {.name = "wait", .help = "Return only when no job runs there"}};
}

Result<int> Drain(const ParsedFlags& given) {
  pb::DrainNodeRequest request;
  request.set_reason(Printable(given.Value("reason")));
  request.set_evict(given.Has("evict"));
  for (const std::string& gpu : given.List("gpu")) request.add_gpus(Printable(gpu));
  MUSTER_ASSIGN(const int status, ChangeNodes(given, "DrainNode", request));
  return status == 0 && given.Has("wait") ? AwaitDrained(given) : status;
}

Result<int> Resume(const ParsedFlags& given) {
  pb::ResumeNodeRequest request;
  for (const std::string& gpu : given.List("gpu")) request.add_gpus(Printable(gpu));
  return ChangeNodes(given, "ResumeNode", request);
}

std::vector<Flag> RemoveNodeFlags() {
  std::vector<Flag> flags = SshFlags();
  flags.insert(flags.begin(),
               {.name = "uninstall", .help = "Also run `muster node leave` on them, over SSH"});
  return flags;
}

Result<int> RemoveNodes(const ParsedFlags& given) {
  if (given.Has("uninstall")) return UninstallNodes(given);
  for (const Flag& flag : SshFlags()) {
    if (given.Has(flag.name)) return Invalid("--" + flag.name + " goes with --uninstall");
  }
  return ChangeNodes(given, "RemoveNode", pb::RemoveNodeRequest());
}

Result<int> Label(const ParsedFlags& given) {
  if (given.words.size() < 2) {
    return Invalid("give nodes, and then labels",
                   "write, for example: muster node label 'gpu[01-04]' rack=2 ib");
  }
  pb::LabelNodeRequest request;
  for (size_t i = 1; i < given.words.size(); ++i) {
    const std::string word = Printable(given.words[i]);
    const size_t equals = word.find('=');
    if (equals == std::string::npos && word.ends_with('-')) {
      request.add_remove(word.substr(0, word.size() - 1));
    } else {
      (*request.mutable_set())[word.substr(0, equals)] =
          equals == std::string::npos ? "" : word.substr(equals + 1);
    }
  }
  ParsedFlags nodes = given;
  nodes.words.resize(1);
  return ChangeNodes(nodes, "LabelNode", request);
}

}  // namespace

std::vector<Command> NodeCommands() {
  return {
      {.name = "nodes",
       .summary = "List the nodes",
       .usage = {"[OPTIONS]"},
       .run = Nodes,
       .details = "Resources are shown as allocated/total. On an unconfined node, nothing holds a job to the "
                  "memory\n"
                  "that it asked for."},
      {.name = "node drain",
       .summary = "Give nodes, or single GPUs, no new jobs",
       .usage = {"[OPTIONS] NODE..."},
       .flags = DrainFlags,
       .run = Drain},
      {.name = "node resume",
       .summary = "Give drained nodes jobs again, and their drained or faulty GPUs",
       .usage = {"[OPTIONS] NODE..."},
       .flags = [] { return std::vector{GpuFlag()}; },
       .run = Resume},
      {.name = "node label",
       .summary = "Label nodes, for --constraint",
       .usage = {"NODES KEY[=VALUE]...", "NODES KEY-..."},
       .run = Label,
       .details = "NODES is one name or a list, such as 'gpu[01-04],gpu09'. KEY- takes a label away."},
      {.name = "node remove",
       .summary = "Take nodes out of the cluster, and free their names",
       .usage = {"NODE...", "--uninstall [OPTIONS] [USER@]HOST..."},
       .flags = RemoveNodeFlags,
       .run = RemoveNodes,
       .details =
           "A node that is connected must have no jobs. For one that is not, this is your word that\n"
           "nothing runs there: jobs that wait to know that go on. Its certificate no longer counts."}};
}

}  // namespace muster::cli

#include <algorithm>
#include <array>
#include <map>

#include "client/requests/jobs.h"
#include "client/session/connect.h"
#include "client/slurm/columns.h"
#include "client/slurm/commands.h"
#include "client/slurm/job_fields.h"
#include "client/slurm/node_fields.h"
#include "client/slurm/partitions.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/config/flags.h"
#include "jobspec/model/hostlist.h"
#include "jobspec/model/spec.h"

namespace muster::slurm {
namespace {

using std::to_string;
// Nodes that share a line.
struct Group {
  const pb::Queue* queue;
  std::vector<const pb::Node*> nodes;
};
using G = const Group&;

std::string ShortNodeState(const pb::Node& node) {
  std::string state = NodeState(node);
  for (const auto& [name, brief] :
       {std::pair("allocated", "alloc"), {"mixed", "mix"}, {"drained", "drain"}, {"draining", "drng"}})
    state = ReplaceAll(state, name, brief);
  return state;
}

std::string GroupHosts(G group) {
  std::vector<std::string> hosts;
  hosts.reserve(group.nodes.size());
  for (const pb::Node* node : group.nodes) hosts.push_back(node->host());
  return CompressHostList(hosts);
}

// Allocated, idle, other and total.
std::string Tally(G group, bool of_cpus, size_t fields = 4) {
  std::array<uint64_t, 4> sums{};
  for (const pb::Node* node : group.nodes) {
    const uint32_t all = of_cpus ? node->cpus() : 1;
    const uint32_t used = of_cpus ? std::min(node->cpus_allocated(), all) : !node->jobs().empty();
    sums[0] += used;
    sums[node->state() == pb::NodeState::READY ? 1 : 2] += all - used;
    sums[3] += all;
  }
  return fields == 2 ? Format("{}/{}", sums[0], sums[1])
                     : Format("{}/{}/{}/{}", sums[0], sums[1], sums[2], sums[3]);
}

struct NodeField {
  FieldName name;
  std::string (*text)(G);
  // It sums nodes up, instead of telling them apart.
  bool is_total = false;
};

const auto kNodeFields = std::to_array<NodeField>({
    {{'P', "partition", "PARTITION"},
     [](G g) { return g.queue->name() + (g.queue->name() == jobspec::kDefaultQueue ? "*" : ""); }},
    {{'R', "partitionname", "PARTITION"}, [](G g) { return g.queue->name(); }},
    {{'a', "available", "AVAIL"}, [](G) { return std::string("up"); }},
    {{'l', "time", "TIMELIMIT"},
     [](G g) { return g.queue->max_time_s() > 0 ? DurationText(g.queue->max_time_s(), false) : "infinite"; }},
    {{'D', "nodes", "NODES"}, [](G g) { return to_string(g.nodes.size()); }, true},
    {{'N', "nodelist", "NODELIST"}, GroupHosts, true},
    {{'A', "nodeai", "NODES(A/I)"}, [](G g) { return Tally(g, false, 2); }, true},
    {{'F', "nodeaiot", "NODES(A/I/O/T)"}, [](G g) { return Tally(g, false); }, true},
    {{'C', "cpusstate", "CPUS(A/I/O/T)"}, [](G g) { return Tally(g, true); }, true},
    {{'n', "nodehost", "HOSTNAMES"}, [](G g) { return g.nodes[0]->name(); }},
    {{'o', "nodeaddr", "NODE_ADDR"}, [](G g) { return g.nodes[0]->address(); }},
    {{'t', "statecompact", "STATE"}, [](G g) { return ShortNodeState(*g.nodes[0]); }},
    {{'T', "statelong", "STATE"}, [](G g) { return NodeState(*g.nodes[0]); }},
    {{'E', "reason", "REASON"},
     [](G g) { return g.nodes[0]->reason().empty() ? "none" : g.nodes[0]->reason(); }},
    {{'c', "cpus", "CPUS"}, [](G g) { return to_string(g.nodes[0]->cpus()); }},
    {{'m', "memory", "MEMORY"}, [](G g) { return to_string(g.nodes[0]->memory_mib()); }},
    {{'e', "freemem", "FREE_MEM"},
     [](G g) {
       return to_string(g.nodes[0]->memory_mib() -
                        std::min(g.nodes[0]->memory_allocated_mib(), g.nodes[0]->memory_mib()));
     }},
    {{0, "allocmem", "ALLOCMEM"}, [](G g) { return to_string(g.nodes[0]->memory_allocated_mib()); }},
    {{'G', "gres", "GRES"}, [](G g) { return NodeGres(*g.nodes[0]); }},
    {{0, "gresused", "GRES_USED"}, [](G g) { return NodeGres(*g.nodes[0], true); }},
    {{'f', "features", "AVAIL_FEATURES"}, [](G g) { return NodeFeatures(*g.nodes[0]); }},
    {{'b', "features_act", "ACTIVE_FEATURES"}, [](G g) { return NodeFeatures(*g.nodes[0]); }},
    {{'v', "version", "VERSION"}, [](G g) { return g.nodes[0]->version(); }},
});

std::string UsualFormat(const ParsedFlags& given, const Partitions& listing) {
  size_t width = std::string_view("NODELIST").size();
  for (const pb::Node& node : listing.nodes()) width = std::max(width, node.host().size());
  if (given.Has("list-reasons")) return "%20E %N";
  if (given.Has("Node"))
    return Format("%{}N %.6D %.9P {}", width + 1, given.Has("long") ? "%.11T %4c %.6m %.8G %8f %20E" : "%6t");
  if (given.Has("summarize")) return "%9P %.5a %.10l %.16F %N";
  if (given.Has("long")) return "%9P %.5a %.10l %.8G %.6D %.11T %N";
  return GetEnv("SINFO_FORMAT").empty() ? "%9P %.5a %.10l %.6D %.6t %N" : GetEnv("SINFO_FORMAT");
}

bool IsWanted(const pb::Node& node, const ParsedFlags& given, const std::vector<std::string>& names) {
  const auto is_its_state = [&](const std::string& state) {
    return NodeState(node).starts_with(Lower(state)) || ShortNodeState(node) == Lower(state) ||
           Lower(state) == "all";
  };
  return (!given.Has("nodes") ||
          std::ranges::count(names, node.name()) + std::ranges::count(names, node.host()) > 0) &&
         (!given.Has("states") || std::ranges::any_of(given.List("states"), is_its_state)) &&

         (!given.Has("list-reasons") || node.state() != pb::NodeState::READY);
}

}  // namespace

std::vector<Flag> SinfoFlags() {
  return {{"nodes", 'n', "", "NODES", "Only these nodes"},
          {"states", 't', "state", "STATE,...", "Only in these states"},
          {"partition", 'p', "", "NAME,...", "Only of these queues"},
          {.name = "Node", .letter = 'N', .help = "A line for each node"},
          {.name = "long", .letter = 'l', .help = "More fields"},
          {.name = "summarize", .letter = 's', .help = "A line for each queue"},
          {.name = "list-reasons", .letter = 'R', .help = "Why nodes are out of service"},
          {"format", 'o', "", "FORMAT", "Fields by letter, as in '%N %G'"},
          {"Format", 'O', "", "FIELDS", "Fields by name, as in NodeList,GresUsed"},
          {.name = "noheader", .letter = 'h', .help = "No headings"},
          {.name = "exact", .letter = 'e'},
          {.name = "all", .letter = 'a'}};
}

Result<int> Sinfo(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));

  MUSTER_ASSIGN(const auto wanted,
                given.Has("nodes") ? ExpandHostList(given.Value("nodes")) : std::vector<std::string>());
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  MUSTER_ASSIGN(const Partitions listing, Partitions::List(client));
  const std::vector<std::string> queues = given.List("partition");
  for (const std::string& name : queues) {
    if (std::ranges::count(listing.queues(), name, &pb::Queue::name) == 0)
      cli::Warn("there is no partition " + Quoted(name));
  }
  std::vector<FieldName> names(kNodeFields.size());
  std::ranges::transform(kNodeFields, names.begin(), &NodeField::name);
  const std::string format = given.Has("format") ? given.Value("format") : UsualFormat(given, listing);
  MUSTER_ASSIGN(const std::vector<Column> columns,
                given.Has("Format") ? ParseNames(given.Value("Format"), names) : ParseLetters(format, names));
  const auto field_of = [&](const FieldName& name) -> const NodeField& {
    return kNodeFields[&name - names.data()];
  };

  std::vector<Group> groups;
  std::map<std::string, size_t> by_text;
  const auto add = [&](const pb::Queue& queue, const pb::Node* node) {
    std::string key = given.Has("Node") ? node->name() : "";
    for (const Column& column : columns) {
      if (column.field != nullptr && !field_of(*column.field).is_total)
        key += field_of(*column.field).text({&queue, {node}}) + '\n';
    }
    const auto [entry, is_new] = by_text.try_emplace(key, groups.size());
    Group& group = is_new ? groups.emplace_back(Group{&queue, {}}) : groups[entry->second];
    if (std::ranges::count(group.nodes, node) == 0) group.nodes.push_back(node);
  };
  for (const pb::Queue& queue : listing.queues()) {
    if (given.Has("partition") && std::ranges::count(queues, queue.name()) == 0) continue;
    for (const pb::Node* node : listing.NodesOf(queue)) {
      if (IsWanted(*node, given, wanted)) add(queue, node);
    }
  }
  std::string text = given.Has("noheader") ? "" : FormatHeadings(columns);
  for (G group : groups)
    text += FormatRow(columns, [&](const FieldName& name) { return field_of(name).text(group); });
  cli::Print(text);
  return 0;
}

}  // namespace muster::slurm

#include <algorithm>
#include <array>
#include <map>

#include "client/api/jobs.h"
#include "client/cli/command.h"
#include "client/cli/terminal.h"
#include "client/slurm/columns.h"
#include "client/slurm/commands.h"
#include "client/slurm/node_fields.h"
#include "common/format.h"
#include "common/hostlist.h"
#include "common/text.h"
#include "jobspec/model/spec.h"

namespace muster::slurm {
namespace {

using std::to_string;
// Nodes that share a line.
using Group = std::vector<const pb::Node*>;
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
  for (const pb::Node* node : group) hosts.push_back(node->host());
  return CompressHostList(hosts);
}

// Allocated, idle, other and total.
std::string Tally(G group, bool of_cpus, size_t fields = 4) {
  std::array<uint64_t, 4> sums{};
  for (const pb::Node* node : group) {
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
    {{'P', "partition", "PARTITION"}, [](G) { return std::string(jobspec::kDefaultQueue) + "*"; }},
    {{'R', "partitionname", "PARTITION"}, [](G) { return std::string(jobspec::kDefaultQueue); }},
    {{'a', "available", "AVAIL"}, [](G) { return std::string("up"); }},
    {{'l', "time", "TIMELIMIT"}, [](G) { return std::string("infinite"); }},
    {{'D', "nodes", "NODES"}, [](G g) { return to_string(g.size()); }, true},
    {{'N', "nodelist", "NODELIST"}, GroupHosts, true},
    {{'A', "nodeai", "NODES(A/I)"}, [](G g) { return Tally(g, false, 2); }, true},
    {{'F', "nodeaiot", "NODES(A/I/O/T)"}, [](G g) { return Tally(g, false); }, true},
    {{'C', "cpusstate", "CPUS(A/I/O/T)"}, [](G g) { return Tally(g, true); }, true},
    {{'n', "nodehost", "HOSTNAMES"}, [](G g) { return g[0]->name(); }},
    {{'o', "nodeaddr", "NODE_ADDR"}, [](G g) { return g[0]->address(); }},
    {{'t', "statecompact", "STATE"}, [](G g) { return ShortNodeState(*g[0]); }},
    {{'T', "statelong", "STATE"}, [](G g) { return NodeState(*g[0]); }},
    {{'E', "reason", "REASON"}, [](G g) { return g[0]->reason().empty() ? "none" : g[0]->reason(); }},
    {{'c', "cpus", "CPUS"}, [](G g) { return to_string(g[0]->cpus()); }},
    {{'m', "memory", "MEMORY"}, [](G g) { return to_string(g[0]->memory_mib()); }},
    {{'e', "freemem", "FREE_MEM"},
     [](G g) {
       return to_string(g[0]->memory_mib() - std::min(g[0]->memory_allocated_mib(), g[0]->memory_mib()));
     }},
    {{0, "allocmem", "ALLOCMEM"}, [](G g) { return to_string(g[0]->memory_allocated_mib()); }},
    {{'G', "gres", "GRES"}, [](G g) { return NodeGres(*g[0]); }},
    {{0, "gresused", "GRES_USED"}, [](G g) { return NodeGres(*g[0], true); }},
    {{'f', "features", "AVAIL_FEATURES"}, [](G g) { return NodeFeatures(*g[0]); }},
    {{'b', "features_act", "ACTIVE_FEATURES"}, [](G g) { return NodeFeatures(*g[0]); }},
    {{'v', "version", "VERSION"}, [](G g) { return g[0]->version(); }},
});

std::string UsualFormat(const ParsedFlags& given, const pb::ListNodesResponse& listing) {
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
         (!given.Has("partition") ||
          std::ranges::count(given.List("partition"), jobspec::kDefaultQueue) > 0) &&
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
  MUSTER_TRY(cli::ExpectNoWords(given));
  if (given.Has("partition") && std::ranges::count(given.List("partition"), jobspec::kDefaultQueue) == 0)
    cli::Warn(Format("the only partition is {}", jobspec::kDefaultQueue));
  MUSTER_ASSIGN(const auto wanted,
                given.Has("nodes") ? ExpandHostList(given.Value("nodes")) : std::vector<std::string>());
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  MUSTER_ASSIGN(const pb::ListNodesResponse listing, client::ListAllNodes(client));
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
  for (const pb::Node& node : listing.nodes()) {
    if (!IsWanted(node, given, wanted)) continue;
    std::string key = given.Has("Node") ? node.name() : "";
    for (const Column& column : columns) {
      if (column.field != nullptr && !field_of(*column.field).is_total)
        key += field_of(*column.field).text({&node}) + '\n';
    }
    const auto [entry, is_new] = by_text.try_emplace(key, groups.size());
    (is_new ? groups.emplace_back() : groups[entry->second]).push_back(&node);
  }
  std::string text = given.Has("noheader") ? "" : FormatHeadings(columns);
  for (G group : groups)
    text += FormatRow(columns, [&](const FieldName& name) { return field_of(name).text(group); });
  cli::Print(text);
  return 0;
}

}  // namespace muster::slurm

#include <algorithm>
#include <array>
#include <map>

#include "client/requests/jobs.h"
#include "client/session/connect.h"
#include "client/slurm/columns.h"
#include "client/slurm/commands.h"
#include "client/slurm/job_fields.h"
#include "client/slurm/json.h"
#include "client/slurm/node_fields.h"
#include "client/slurm/partitions.h"
#include "client/slurm/reservations.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/config/flags.h"
#include "jobspec/model/hostlist.h"
#include "jobspec/model/slurm_variables.h"
#include "jobspec/model/spec.h"

namespace muster::slurm {
namespace {

using std::to_string;
// Nodes that share a line.
struct Group {
  const pb::Queue* queue;
  std::vector<const pb::Node*> nodes;
  // By host: the reservation that is active there.
  const std::map<std::string, std::string>* reservations;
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

std::string Tally(G group, bool of_cpus, size_t fields = 4) {
  const NodeTally sums = TallyOf(group.nodes, of_cpus);
  return Format("{}/{}", sums.allocated, sums.idle) +
         (fields == 2 ? "" : Format("/{}/{}", sums.other, sums.total));
}

struct NodeField {
  FieldName name;
  std::string (*text)(G);
  // It sums nodes up, instead of telling them apart.
  bool is_total = false;
  // In place of `text`.
  std::string_view constant = {};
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
    {{0, "statecomplete", "STATECOMPLETE"},
     [](G g) { return Lower(Join(NodeStateFlags(*g.nodes[0]), "+")); }},
    {{'L', "defaulttime", "DEFAULTTIME"},
     [](G g) {
       return g.queue->default_time_s() > 0 ? DurationText(g.queue->default_time_s(), false) : "n/a";
     }},
    {{'M', "preemptmode", "PREEMPT_MODE"},
     [](G g) { return std::string(g.queue->preemptible() ? "REQUEUE" : "OFF"); }},
    {{'i', "reservation", "RESERVATION"},
     [](G g) {
       return g.reservations->contains(g.nodes[0]->host()) ? g.reservations->at(g.nodes[0]->host()) : "";
     }},
    {{'V', "cluster", "CLUSTER"}, nullptr, false, jobspec::kSlurmClusterName},
    // As for a node of Slurm's that is configured only with its number of CPUs.
    {{'X', "sockets", "SOCKETS"}, [](G g) { return to_string(g.nodes[0]->cpus()); }},
    {{'z', "socketcorethread", "S:C:T"}, [](G g) { return Format("{}:1:1", g.nodes[0]->cpus()); }},
    {{'B', "maxcpuspernode", "MAX_CPUS_PER_NODE"}, nullptr, false, "UNLIMITED"},
    {{'d', "disk", "TMP_DISK"}, nullptr, false, "0"},
    {{'g', "groups", "GROUPS"}, nullptr, false, "all"},
    {{'h', "oversubscribe", "OVERSUBSCRIBE"}, nullptr, false, "NO"},
    {{'H', "timestamp", "TIMESTAMP"}, nullptr, false, "Unknown"},
    {{'I', "priorityjobfactor", "PRIO_JOB_FACTOR"}, nullptr, false, "1"},
    {{'p', "prioritytier", "PRIO_TIER"}, nullptr, false, "1"},
    {{0, "priority", "PRIO_TIER"}, nullptr, false, "1"},
    {{'O', "cpusload", "CPU_LOAD"}, nullptr, false, "N/A"},
    {{'r', "root", "ROOT"}, nullptr, false, "no"},
    {{'s', "size", "JOB_SIZE"}, nullptr, false, "1-infinite"},
    {{'S', "allocnodes", "ALLOCNODES"}, nullptr, false, "all"},
    {{'u', "user", "USER"}, nullptr, false, "Unknown"},
    {{'U', "userlong", "USER"}, nullptr, false, "Unknown"},
    {{'w', "weight", "WEIGHT"}, nullptr, false, "1"},
    {{'Y', "cores", "CORES"}, nullptr, false, "1"},
    {{'Z', "threads", "THREADS"}, nullptr, false, "1"},
    {{0, "comment", "COMMENT"}, nullptr, false, "(null)"},
    {{0, "extra", "EXTRA"}, nullptr, false, "(null)"},
    {{0, "port", "PORT"}, nullptr, false, "0"},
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
  const std::vector<std::string> flags = NodeStateFlags(node);
  const auto is_its_state = [&](const std::string& state) {
    return NodeState(node).starts_with(Lower(state)) || ShortNodeState(node) == Lower(state) ||
           Lower(state) == "all" || (Lower(state) == "no_respond" && flags.back() == "NOT_RESPONDING");
  };
  const bool responds = flags.back() != "NOT_RESPONDING";
  return (!given.Has("nodes") ||
          std::ranges::count(names, node.name()) + std::ranges::count(names, node.host()) > 0) &&
         (!given.Has("states") || std::ranges::any_of(given.List("states"), is_its_state)) &&
         !given.Has(responds ? "dead" : "responding") &&
         (!given.Has("list-reasons") || node.state() != pb::NodeState::READY);
}

std::string ReservationTable(const ParsedFlags& given, const std::vector<pb::ReservationView>& views) {
  constexpr const char* kLine = "{:9} {:>9} {:>20} {:>20} {:>12}  {}\n";
  JsonListing listing("reservations");
  std::string text = given.Has("noheader") ? ""
                                           : Format(kLine, "RESV_NAME", "STATE", "START_TIME", "END_TIME",
                                                    "DURATION", "NODELIST");
  for (const pb::ReservationView& view : views) {
    listing.Add(ToOutput(view));
    text += Format(kLine, view.name(), ReservationState(view), TimeText(view.start_at(), ""),
                   TimeText(view.end_at(), ""), DurationText(view.duration_s(), true), ReservedHosts(view));
  }
  return given.Has("json") ? listing.Text() : text;
}

std::string TextOf(const NodeField& field, G group) {
  return field.text != nullptr ? field.text(group) : std::string(field.constant);
}

// Nodes share a line if they agree in the fields that are `shown`.
Result<std::vector<Group>> MakeGroups(const ParsedFlags& given, const Partitions& listing,
                                      std::span<const NodeField* const> shown,
                                      const std::map<std::string, std::string>& reservations) {
  MUSTER_ASSIGN(const auto wanted,
                given.Has("nodes") ? ExpandHostList(given.Value("nodes")) : std::vector<std::string>());
  const std::vector<std::string> queues = given.List("partition");
  for (const std::string& name : queues) {
    if (std::ranges::count(listing.queues(), name, &pb::Queue::name) == 0)
      cli::Warn("there is no partition " + Quoted(name));
  }
  std::vector<Group> groups;
  std::map<std::string, size_t> by_text;
  for (const pb::Queue& queue : listing.queues()) {
    if (given.Has("partition") && std::ranges::count(queues, queue.name()) == 0) continue;
    for (const pb::Node* node : listing.NodesOf(queue)) {
      if (!IsWanted(*node, given, wanted)) continue;
      std::string key = given.Has("Node") ? node->name() : "";
      for (const NodeField* field : shown)
        key += field->is_total ? "" : TextOf(*field, {&queue, {node}, &reservations}) + '\n';
      const auto [entry, is_new] = by_text.try_emplace(key, groups.size());
      Group& group = is_new ? groups.emplace_back(Group{&queue, {}, &reservations}) : groups[entry->second];
      if (std::ranges::count(group.nodes, node) == 0) group.nodes.push_back(node);
    }
  }
  return groups;
}

}  // namespace

QueryFlags SinfoFlags() {
  return {{{"nodes", 'n', "", "NODES", "Only these nodes"},
           {"states", 't', "state", "STATE,...", "Only in these states"},
           {.name = "responding", .letter = 'r', .help = "Only those that answer"},
           {.name = "dead", .letter = 'd', .help = "Only those that do not"},
           {"partition", 'p', "", "NAME,...", "Only of these queues"},
           {.name = "Node", .letter = 'N', .help = "A line for each node"},
           {.name = "long", .letter = 'l', .help = "More fields"},
           {.name = "summarize", .letter = 's', .help = "A line for each queue"},
           {.name = "list-reasons", .letter = 'R', .help = "Why nodes are out of service"},
           {.name = "reservation", .letter = 'T', .help = "Reservations, in place of nodes"},
           {"format", 'o', "", "FORMAT", "Fields by letter, as in '%N %G'"},
           {"Format", 'O', "", "FIELDS", "Fields by name, as in NodeList,GresUsed"},
           {"sort", 'S', "", "LETTERS", "The order, as in P,-t"},
           {.name = "noheader", .letter = 'h', .help = "No headings"},
           JsonFlag(),
           IterateFlag(),
           ClustersFlag(),
           {"exact", 'e'},
           {"all", 'a'},
           {"federation"},
           {"future", 'F'},
           {"hide"},
           {"local"},
           {"noconvert"}},
          {{"verbose", 'v'}}};
}

Result<int> Sinfo(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  MUSTER_ASSIGN(const Partitions listing, Partitions::List(client));
  std::vector<FieldName> names(kNodeFields.size());
  std::ranges::transform(kNodeFields, names.begin(), &NodeField::name);
  // JSON tells nodes apart by all that it shows of them.
  const std::string format = given.Has("json")     ? "%R%T%E%c%m%G%f"
                             : given.Has("format") ? given.Value("format")
                                                   : UsualFormat(given, listing);
  MUSTER_ASSIGN(const std::vector<Column> columns, given.Has("Format") && !given.Has("json")
                                                       ? ParseNames(given.Value("Format"), names)
                                                       : ParseLetters(format, names));
  std::vector<const NodeField*> shown;
  for (const Column& column : columns) {
    if (column.field != nullptr) shown.push_back(&kNodeFields.at(column.field - names.data()));
  }
  if (given.Has("json"))
    shown.push_back(
        &*std::ranges::find(kNodeFields, "gresused", [](const NodeField& each) { return each.name.name; }));
  const bool shows_reservations =
      given.Has("reservation") ||
      std::ranges::any_of(shown, [](const NodeField* each) { return each->name.letter == 'i'; });
  MUSTER_ASSIGN(const auto views,
                shows_reservations ? ListReservations(client) : std::vector<pb::ReservationView>());
  if (given.Has("reservation")) {
    cli::Print(ReservationTable(given, views));
    return 0;
  }
  std::map<std::string, std::string> reservations;
  for (const pb::ReservationView& view : views) {
    for (const std::string& host : view.nodes()) {
      if (ReservationState(view) == "ACTIVE") reservations[host] = view.name();
    }
  }
  MUSTER_ASSIGN(const std::vector<Group> groups, MakeGroups(given, listing, shown, reservations));
  const auto text_of = [&](size_t row, const FieldName& name) {
    return TextOf(kNodeFields.at(&name - names.data()), groups[row]);
  };
  MUSTER_ASSIGN(const std::vector<size_t> order,
                SortedRows(given.Value("sort"), names, groups.size(), text_of));
  JsonListing json("sinfo");
  std::string text = given.Has("noheader") ? "" : FormatHeadings(columns);
  for (const size_t row : order) {
    if (given.Has("json")) json.Add(ToOutput(groups[row].nodes, *groups[row].queue, listing));
    text += FormatRow(columns, std::bind_front(text_of, row));
  }
  cli::Print(given.Has("json") ? json.Text() : text);
  return 0;
}

}  // namespace muster::slurm

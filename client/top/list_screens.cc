// The tabs.
#include <algorithm>
#include <set>

#include "client/render/reservation_text.h"
#include "client/top/screens.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/base/units.h"
#include "jobspec/model/gpus.h"

namespace muster::top {
namespace {

using std::to_string;
using Cell = pb::Overview::Cell;
using Tile = pb::Overview::Tile;

Lines Summary(const pb::Overview& cluster) {
  const pb::Overview::Gpus& gpus = cluster.gpus();
  const bool all_ready = std::cmp_equal(cluster.ready_nodes(), cluster.nodes_size());
  Lines lines = {{{{" Nodes ", Tone::kBold},
                   {Format("{}/{} ready", cluster.ready_nodes(), cluster.nodes_size()),
                    all_ready ? Tone::kPlain : Tone::kWarn},
                   {"   CPUs ", Tone::kBold},
                   Format("{}/{} held", cluster.cpus_allocated(), cluster.cpus()),
                   {"   Jobs ", Tone::kBold},
                   Format("{} running, {} waiting", cluster.running_jobs(), cluster.waiting_jobs())}}};
  if (gpus.total() == 0) return lines;
  Line& uses = lines.emplace_back(
      Line{{{" GPUs  ", Tone::kBold}, gpus.has_percent() ? Format("{:.0f}% used  ", gpus.percent()) : ""}});
  for (const auto& [use, count] : {std::pair(Cell::BUSY, gpus.busy()),
                                   {Cell::IDLE, gpus.idle()},
                                   {Cell::FREE, gpus.free()},
                                   {Cell::FOREIGN, gpus.foreign()},
                                   {Cell::FAULTY, gpus.faulty()},
                                   {Cell::OUT, gpus.out()}}) {
    if (count == 0 && use > Cell::BUSY) continue;
    Cell cell;
    cell.set_use(use);
    uses.spans.insert(uses.spans.end(),
                      {CellSpan(cell), Format(" {} {}  ", count, Lower(Cell::Use_Name(use)))});
  }
  if (cluster.holders().empty()) return lines;
  Line& users = lines.emplace_back(Of({" Held  ", Tone::kBold}));
  for (const pb::Overview::Holder& holder : cluster.holders()) {
    const pb::Overview::Gpus& own = holder.gpus();
    users.spans.insert(users.spans.end(),
                       {Format("{} {}", holder.user(), jobspec::FormatGpus(holder.held())),
                        {own.has_percent() ? Format(" at {:.0f}%", own.percent()) : "", Tone::kDim},
                        {own.idle() > 0 ? Format(", {} idle", own.idle()) : "", Tone::kWarn},
                        "   "});
  }
  return lines;
}

Line Members(const pb::Overview& cluster) {
  Line line = Of({" Heads ", Tone::kBold});
  for (const pb::MemberStatus& member : cluster.members()) {
    std::string text =
        Format("{} {}", Printable(member.name()), Lower(pb::MemberStatus::Role_Name(member.role())));
    if (member.role() == pb::MemberStatus::STANDBY)
      text += !member.has_lag()
                  ? ", silent"
                  : Format(", {} behind{}", member.lag(), member.in_sync() ? "" : ", out of sync");
    if (!member.etcd_healthy()) text += ", etcd down";
    line.spans.insert(line.spans.end(),
                      {{text, member.troubles().empty() ? Tone::kPlain : Tone::kWarn}, "   "});
  }
  return line;
}

Lines Concerns(const pb::Overview& cluster, int room) {
  Lines lines;
  const int all = cluster.concerns_size() + static_cast<int>(cluster.more_concerns());
  const int shown = std::min(all > room ? room - 1 : all, cluster.concerns_size());
  for (int at = 0; at < shown; ++at) {
    const pb::Overview::Concern& concern = cluster.concerns(at);
    lines.push_back({{{concern.urgent() ? " ! " : " * ", concern.urgent() ? Tone::kBad : Tone::kWarn},
                      {concern.text(), concern.urgent() ? Tone::kBad : Tone::kPlain}}});
  }
  if (shown < all) lines.push_back(Of({Format("   and {} more", all - shown), Tone::kDim}));
  return lines;
}

Line CellsOf(const Tile& node) {
  Line line;
  for (const Cell& cell : node.gpus()) line.spans.push_back(CellSpan(cell));
  return line;
}

Lines NodeMap(const pb::Overview& cluster, Size size) {
  if (cluster.nodes().empty())
    return {Of({" No node has joined. Add some with `muster node add`.", Tone::kDim})};
  int name_width = 1;
  int cells = 0;
  for (const Tile& node : cluster.nodes()) {
    name_width = std::max(name_width, std::min(static_cast<int>(node.name().size()), 20));
    cells = std::max(cells, std::min(node.gpus_size(), 32));
  }
  const int across = std::max(size.columns / (name_width + cells + 3), 1);
  const bool fits = cluster.nodes_size() <= across * size.rows;
  const int shown = fits ? cluster.nodes_size() : across * (size.rows - 1);
  Lines lines;
  for (int at = 0; at < shown; ++at) {
    const Tile& node = cluster.nodes(at);
    std::vector<Span>& spans = (at % across == 0 ? lines.emplace_back() : lines.back()).spans;
    const Tone tone = node.state() == pb::NodeState::READY
                          ? Tone::kPlain
                          : StateSpan(pb::NodeState::Value_Name(node.state())).tone;
    std::ranges::move(Fit(Of({" " + node.name(), tone}), name_width + 2).spans, std::back_inserter(spans));
    std::ranges::move(Fit(CellsOf(node), cells + 1).spans, std::back_inserter(spans));
  }
  if (!fits) lines.push_back(Of({Format(" and {} more, under 3", cluster.nodes_size() - shown), Tone::kDim}));
  return lines;
}

std::string ReasonOf(const pb::JobRow& job) {
  if (job.reason() == pb::Reason::NONE) return job.state() == pb::JobState::STARTING ? job.message() : "";
  const int64_t left = job.expected_start_at().seconds() - WallMicros() / 1'000'000;
  const std::string start =
      job.has_expected_start_at()
          ? Format(", in {}", FormatDuration(std::chrono::seconds(std::max<int64_t>(left, 0))))
          : "";
  return Format("{}{}: {}", pb::Reason::Value_Name(job.reason()), start, job.message());
}

// -1 without a reading.
int MeanUse(const Tile& node) {
  int sum = 0;
  for (const Cell& cell : node.gpus()) sum += static_cast<int>(cell.percent());
  const auto read = static_cast<int>(std::ranges::count_if(node.gpus(), &Cell::has_percent));
  return read == 0 ? -1 : sum / read;
}

std::set<std::string> UsersOn(const Tile& node) {
  std::set<std::string> users;
  for (const Cell& cell : node.gpus()) users.insert(cell.user());
  users.erase("");
  return users;
}

}  // namespace

Lines DrawOverview(State& state, Size size) {
  const pb::Overview& cluster = state.picture->cluster;
  Lines lines = Summary(cluster);
  if (!cluster.members().empty()) lines.push_back(Members(cluster));
  constexpr int kShownReservations = 3;
  for (int at = 0; at < std::min(cluster.reservations_size(), kShownReservations); ++at) {
    const pb::ReservationView& each = cluster.reservations(at);
    lines.push_back(
        Of({" " + cli::ReservationSentence(each), each.state() == "active" ? Tone::kWarn : Tone::kPlain}));
  }
  if (const int more = cluster.reservations_size() - kShownReservations; more > 0)
    lines.push_back(Of({Format(" and {} more, in `muster reserve list`", more), Tone::kDim}));
  if (!cluster.concerns().empty()) lines.emplace_back();
  Append(lines, Concerns(cluster, std::max(size.rows / 5, 2)));
  lines.emplace_back();
  Append(lines, NodeMap(cluster, {std::max(Below(lines, size).rows / 2, 2), size.columns}));
  lines.emplace_back();
  Append(lines, DrawJobs(state, Below(lines, size)));
  return lines;
}

Lines DrawJobs(State& state, Size size) {
  const auto& jobs = state.picture->jobs.jobs();
  const std::vector<Column> columns = {{"JOB"},           {"NAME", std::max(size.columns / 5, 8)},
                                       {"USER", 12},      {"PROJECT", 12, false, 140},
                                       {"STATE"},         {"REPLICAS", 8, true, 110},
                                       {"GPUS", 6, true}, {"USE", 4, true},
                                       {"TIME", 8, true}, {"REASON"}};
  const auto row = [&](size_t at) {
    const pb::JobRow& job = jobs[static_cast<int>(at)];
    return std::vector{
        Of(job.id()),
        Line{{job.name(), {job.elements() > 0 ? Format(" x{}", job.elements()) : "", Tone::kDim}}},
        Of(job.user()),
        Of(job.project()),
        Of(StateSpan(pb::JobState::Value_Name(job.state()))),
        Of(to_string(job.replicas())),
        Of(jobspec::FormatGpus(job.gpus())),
        Of(job.has_gpu_percent() ? Format("{}%", job.gpu_percent()) : "-"),
        Of(RunTimeOf(job.started_at(), job.ended_at())),
        Of(ReasonOf(job))};
  };
  return DrawList(state.view(), size, columns, jobs.size(), row,
                  state.view().query.finished ? "There are no jobs."
                                              : "No job runs or waits. Press a for the finished ones.");
}

std::vector<const Tile*> ListedNodes(const State& state) {
  const Query& query = state.view().query;
  std::vector<const Tile*> nodes;
  for (const Tile& node : state.picture->cluster.nodes()) {
    std::string about = Format("{} {} {} {}", node.name(), pb::NodeState::Value_Name(node.state()),
                               node.reason(), node.model());
    for (const Cell& cell : node.gpus())
      about += query.filter.empty() ? "" : Format(" {} {}", Cell::Use_Name(cell.use()), cell.user());
    if (Mentions(about, query.filter)) nodes.push_back(&node);
  }
  std::ranges::stable_sort(nodes, std::greater(), [&](const Tile* node) {
    return std::array<int64_t, 4>{0, node->state(), std::ranges::count(node->gpus(), Cell::FREE, &Cell::use),
                                  MeanUse(*node)}
        .at(query.order);
  });
  if (query.reverse) std::ranges::reverse(nodes);
  return nodes;
}

Lines DrawNodes(State& state, Size size) {
  const std::vector<const Tile*> nodes = ListedNodes(state);
  const std::vector<Column> columns = {{"NODE", 24},
                                       {"STATE"},
                                       {"GPUS", 32},
                                       {"USE", 4, true},
                                       {"MODEL", 24, false, 110},
                                       {"CPUS", 12, true},
                                       {"JOBS", 5, true},
                                       {"USERS", size.columns / 5},
                                       {"NOTE"}};
  const auto row = [&](size_t at) {
    const Tile& node = *nodes[at];
    return std::vector{Of(node.name()),
                       Of(StateSpan(pb::NodeState::Value_Name(node.state()))),
                       CellsOf(node),
                       Of(MeanUse(node) < 0 ? "-" : Format("{}%", MeanUse(node))),
                       Of(node.model()),
                       Of(Format("{}/{}", node.cpus_allocated(), node.cpus())),
                       Of(to_string(node.jobs())),
                       Of(Join(UsersOn(node), ",")),
                       Of(node.reason())};
  };
  Lines lines = Summary(state.picture->cluster);
  lines.emplace_back();
  Append(lines, DrawList(state.view(), Below(lines, size), columns, nodes.size(), row,
                         "No node has joined. Add some with `muster node add`."));
  return lines;
}

std::vector<const pb::Experiment*> ListedExperiments(const State& state) {
  const Query& query = state.view().query;
  std::vector<const pb::Experiment*> all;
  for (const pb::Experiment& each : state.picture->experiments.experiments()) {
    if (Mentions(Format("{} {} {} {} {}", each.id(), each.name(), each.user(),
                        pb::ExperimentState::Value_Name(each.state()), each.algorithm()),
                 query.filter))
      all.push_back(&each);
  }
  std::ranges::reverse(all);
  std::ranges::stable_sort(all, {}, [&](const pb::Experiment* each) {
    return std::array<std::string, 4>{"", each->name(), each->user(), to_string(each->state())}.at(
        query.order);
  });
  if (query.reverse) std::ranges::reverse(all);
  return all;
}

Lines DrawExperiments(State& state, Size size) {
  const std::vector<const pb::Experiment*> all = ListedExperiments(state);
  const std::vector<Column> columns = {{"ID"},
                                       {"NAME", size.columns / 5},
                                       {"USER", 12},
                                       {"STATE"},
                                       {"ALGORITHM", 16, false, 100},
                                       {"TRIALS", 12, true},
                                       {"TIME", 8, true},
                                       {"BEST"}};
  const auto row = [&](size_t at) {
    const pb::Experiment& each = *all[at];
    return std::vector{
        Of(each.id()),
        Of(each.name()),
        Of(each.user()),
        Of(StateSpan(pb::ExperimentState::Value_Name(each.state()))),
        Of(each.algorithm()),
        Of(Format("{}/{}", each.counts().total(), each.max_trials())),
        Of(RunTimeOf(each.submitted_at(), each.ended_at())),
        Of(each.has_best() ? Format("{} {:.5g}", each.spec().tune().objective(), each.best().score()) : "")};
  };
  return DrawList(state.view(), size, columns, all.size(), row,
                  "There are no experiments. Start one with `muster tune submit`.");
}

std::vector<const pb::AuditEntry*> ListedEntries(const State& state) {
  std::vector<const pb::AuditEntry*> entries;
  for (const pb::AuditEntry& each : state.picture->audit.entries()) {
    if (Mentions(
            Format("{} {} {} {} {}", each.user(), each.action(), each.subject(), each.owner(), each.detail()),
            state.view().query.filter))
      entries.push_back(&each);
  }
  return entries;
}

Lines DrawAudit(State& state, Size size) {
  const std::vector<const pb::AuditEntry*> entries = ListedEntries(state);
  const std::vector<Column> columns = {
      {"TIME"}, {"USER", 12}, {"ACTION"}, {"SUBJECT", 20}, {"OWNER", 12, false, 100}, {"DETAIL"}};
  const auto row = [&](size_t at) {
    const pb::AuditEntry& each = *entries[at];
    return std::vector{Of(FormatLocal(each.time())), Of(each.user()),  Of(each.action()),
                       Of(each.subject()),           Of(each.owner()), Of(each.detail())};
  };
  return DrawList(state.view(), size, columns, entries.size(), row, "The audit log is empty.");
}

}  // namespace muster::top

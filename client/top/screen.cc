// What is around every page, and what the pages share.
#include <algorithm>

#include "client/top/screens.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/base/units.h"

namespace muster::top {
namespace {

Line Tabs(const State& state, int columns) {
  Line line{{{" Muster ", Tone::kBold}}, true};
  constexpr std::array kNames = {"Overview", "Jobs", "Nodes", "Experiments", "Audit"};
  for (size_t at = 0; at < kNames.size(); ++at) {
    const bool is_current = static_cast<size_t>(state.views[0].query.page) == at;
    if (!is_current && !state.picture->cluster.admin() && static_cast<Page>(at) == Page::kAudit) continue;
    line.spans.emplace_back(
        Format("{}{} {}{}", is_current ? '[' : ' ', at + 1, kNames.at(at), is_current ? ']' : ' '),
        is_current ? Tone::kBold : Tone::kPlain);
  }
  const pb::Overview& cluster = state.picture->cluster;
  const Line who = Of(cluster.user() + (cluster.admin() ? " (admin) " : " "));
  if (const int gap = columns - WidthOf(line) - WidthOf(who); gap > 0)
    line.spans.emplace_back(std::string(gap, ' ') + who.spans[0].text);
  return line;
}

Line Options(const Query& query) {
  Line line;
  if (!query.filter.empty()) line.spans.emplace_back(" /" + query.filter + " ", Tone::kWarn);
  if (query.order != 0 || query.reverse)
    line.spans.emplace_back(
        Format(" by {}{} ", OrdersOf(query.page).at(query.order), query.reverse ? ", reversed" : ""),
        Tone::kWarn);
  if (query.finished) line.spans.emplace_back(" with finished ", Tone::kWarn);
  if (query.mine) line.spans.emplace_back(" mine ", Tone::kWarn);
  return line;
}

Line Footer(const State& state) {
  const Query& query = state.view().query;
  if (state.mode == State::Mode::kFiltering)
    return {
        {{" Filter: ", Tone::kBold}, query.filter + "_", {"  Enter keeps it, Esc clears it", Tone::kDim}}};
  if (state.mode == State::Mode::kConfirming) {
    const bool asks_why = state.action.method == "DrainNode";
    return {{{" " + state.action.question, Tone::kBold},
             asks_why ? " Reason: " + state.action.reason + "_  (Enter drains, Esc does not)" : " (y/n)"},
            true};
  }
  if (state.mode == State::Mode::kHelp) return Of({" Any key goes back.", Tone::kDim});
  if (!state.notice.empty()) return Of({" " + state.notice, Tone::kWarn});
  constexpr const char* kOfJobs = "Enter open  / filter  s sort  a finished  x shell  c cancel";
  constexpr std::array kHints = {kOfJobs,
                                 kOfJobs,
                                 "Enter open  / filter  s sort  d drain  u resume",
                                 "Enter open  / filter  s sort  m mine  c stop",
                                 "/ filter",
                                 "Esc back  / search  n rank  G follow  x shell  c cancel",
                                 "Esc back  Enter open  d drain  u resume",
                                 "Esc back  Enter open  / filter  c stop"};
  Line line = Options(query);
  line.spans.emplace_back(Format(" ? help  q quit  {}", kHints.at(static_cast<size_t>(query.page))),
                          Tone::kDim);
  return line;
}

Lines HelpLines() {
  using Cell = pb::Overview::Cell;
  Lines lines;
  for (const auto& [keys, does] : {std::pair("1 to 5, Tab", "Overview, jobs, nodes, experiments, audit log"),
                                   {"Up Down, k j", "Move; also PgUp, PgDn, and g or G for the ends"},
                                   {"Enter; Esc", "Open the job, node or experiment; go back"},
                                   {"/", "Filter the list, or the log"},
                                   {"s; r", "Sort by the next column; reverse"},
                                   {"a; m", "With finished jobs; only mine"},
                                   {"n; Left Right", "In a log: the next rank; scroll sideways"},
                                   {"x", "Open a shell in the job"},
                                   {"c", "Cancel the job, or stop the experiment"},
                                   {"h; e", "Hold or release the job; requeue it"},
                                   {"d; u", "Drain the node; resume it"},
                                   {"q", "Quit"}}) {
    lines.push_back({{{Format(" {:16}", keys), Tone::kBold}, does}});
  }
  lines.emplace_back();
  for (const auto& [use, means] : {std::pair(Cell::FREE, "A free GPU"),
                                   {Cell::BUSY, "Busy; a taller bar is busier"},
                                   {Cell::IDLE, "Held by a job, but idle"},
                                   {Cell::FOREIGN, "Foreign: used from outside Muster"},
                                   {Cell::FAULTY, "Faulty"},
                                   {Cell::OUT, "Out of service"}}) {
    Cell cell;
    cell.set_use(use);
    lines.push_back({{" ", CellSpan(cell), std::string(15, ' '), means}});
  }
  return lines;
}

Lines Body(State& state, Size size) {
  constexpr std::array kPages = {DrawOverview, DrawJobs, DrawNodes, DrawExperiments,
                                 DrawAudit,    DrawJob,  DrawNode,  DrawExperiment};
  if (state.mode == State::Mode::kHelp) return HelpLines();
  if (!state.has_page()) return {Of({" Loading...", Tone::kDim})};
  if (!state.picture->refusal.empty()) return Wrap({state.picture->refusal, Tone::kBad}, size.columns);
  View& view = state.view();
  const std::vector<Target> targets = TargetsOf(state);
  const auto same = std::ranges::find(targets, view.selected, &Target::id);
  view.cursor = same != targets.end() ? same - targets.begin()
                                      : std::min(view.cursor, std::max<size_t>(targets.size(), 1) - 1);
  // Until the list answers a new filter or order, its first row is not the one to stay with.
  if (!targets.empty() && state.picture->query == view.query) view.selected = targets[view.cursor].id;
  return kPages.at(static_cast<size_t>(view.query.page))(state, size);
}

}  // namespace

Lines DrawScreen(State& state, Size size) {
  Lines lines = {Tabs(state, size.columns)};
  if (!state.outage.empty())
    lines.push_back({{{" Disconnected: " + state.outage + "; trying again", Tone::kBad}}, true});
  Append(lines, Body(state, {std::max(Below(lines, size).rows - 1, 1), size.columns}));
  lines.resize(std::max(size.rows - 1, 0));
  lines.push_back(Footer(state));
  for (Line& line : lines) line = Fit(line, size.columns);
  return lines;
}

std::vector<Target> TargetsOf(const State& state) {
  std::vector<Target> targets;
  const Page page = state.view().query.page;
  if (!state.has_page()) return targets;
  for (const pb::JobRow& job : state.picture->jobs.jobs()) targets.push_back({Page::kJob, job.id()});
  for (const pb::Experiment* each : ListedExperiments(state))
    targets.push_back({Page::kExperiment, each->id()});
  for (const pb::Trial* trial : ListedTrials(state)) targets.push_back({Page::kJob, trial->job()});
  for (const pb::AuditEntry* entry : ListedEntries(state))
    targets.push_back({Page::kAudit, std::to_string(entry->sequence())});
  if (page != Page::kNodes) return targets;
  for (const pb::Overview::Tile* node : ListedNodes(state)) targets.push_back({Page::kNode, node->name()});
  return targets;
}

Span StateSpan(const std::string& state) {
  static const std::map<std::string, Tone> tones = {
      {"RUNNING", Tone::kLive},       {"SUCCEEDED", Tone::kGood},  {"READY", Tone::kGood},
      {"ALLOCATED", Tone::kGood},     {"FAILED", Tone::kBad},      {"LOST", Tone::kBad},
      {"DOWN", Tone::kBad},           {"UNREACHABLE", Tone::kBad}, {"FAULTY", Tone::kBad},
      {"METRIC_MISSING", Tone::kBad}, {"CANCELLED", Tone::kDim},   {"STOPPED", Tone::kDim},
      {"EARLY_STOPPED", Tone::kDim},  {"FREE", Tone::kDim}};
  return {state, tones.contains(state) ? tones.at(state) : Tone::kWarn};
}

Span CellSpan(const pb::Overview::Cell& cell) {
  using Cell = pb::Overview::Cell;
  constexpr std::array kBars = {"▁", "▂", "▃", "▄", "▅", "▆", "▇"};
  switch (cell.use()) {
    case Cell::BUSY:
      return {
          HasUnicode() ? kBars.at(cell.has_percent() ? std::min<size_t>(cell.percent() / 15, 6) : 6) : "#",
          Tone::kGood};
    case Cell::FREE:
      return {HasUnicode() ? "·" : ".", Tone::kDim};
    case Cell::IDLE:
      return {"z", Tone::kWarn};
    case Cell::FOREIGN:
      return {"?", Tone::kOdd};
    case Cell::FAULTY:
      return {"X", Tone::kBad};
    default:
      return {"-", Tone::kDim};
  }
}

bool Mentions(const std::string& text, const std::string& filter) {
  const std::string lower = filter.empty() ? "" : Lower(text);
  return std::ranges::all_of(Split(filter, ' '), [&](std::string_view word) {
    return lower.find(Lower(word)) != std::string::npos;
  });
}

std::string RunTimeOf(const Timestamp& start, const Timestamp& end) {
  if (start.seconds() == 0) return "-";
  const int64_t micros = (end.seconds() != 0 ? ToMicros(end) : WallMicros()) - ToMicros(start);
  return FormatDuration(std::chrono::seconds(std::max<int64_t>(micros, 0) / 1'000'000));
}

Lines DrawList(View& view, Size size, const std::vector<Column>& columns, size_t count,
               const std::function<std::vector<Line>(size_t)>& row, const std::string& otherwise) {
  if (count == 0)
    return {Of({" " + (view.query.filter.empty() ? otherwise : "Nothing matches."), Tone::kDim})};
  const size_t room = std::max(size.rows - 1, 1);
  view.top = std::clamp(std::min(view.top, count - std::min(count, room)),
                        view.cursor - std::min(view.cursor, room - 1), view.cursor);
  std::vector<std::vector<Line>> rows;
  for (size_t at = view.top; at < std::min(count, view.top + room); ++at) rows.push_back(row(at));
  Lines lines = Tabulate(columns, rows, size.columns);
  if (!view.has_cursor) return lines;
  Line& selected = lines.at(view.cursor - view.top + 1);
  selected.inverse = true;
  selected.spans[0].text = ">";
  return lines;
}

void Append(Lines& lines, Lines more) { std::ranges::move(more, std::back_inserter(lines)); }

}  // namespace muster::top

// One job, node or experiment.
#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <span>

#include "client/requests/gpu_text.h"
#include "client/top/screens.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/base/units.h"
#include "jobspec/model/gpus.h"
#include "jobspec/model/hostlist.h"
#include "jobspec/model/spec.h"

namespace muster::top {
namespace {

void AddFact(Lines& lines, const std::string& label, const Span& value, int columns, size_t most_lines = 1) {
  constexpr int kLabelWidth = 10;
  if (value.text.empty()) return;
  Lines wrapped = most_lines > 1 ? Wrap(value, columns - kLabelWidth) : Lines{Of(value)};
  wrapped.resize(std::min(wrapped.size(), most_lines));
  for (Line& line : wrapped)
    line.spans.insert(line.spans.begin(),
                      {Format(" {:9}", &line == wrapped.data() ? label : ""), Tone::kDim});
  Append(lines, std::move(wrapped));
}

void AddWhy(Lines& lines, const PageData& picture, int columns) {
  const pb::Job& job = picture.job;
  if (job.reason() != pb::Reason::NONE) {
    AddFact(lines, "reason",
            {pb::Reason::Value_Name(job.reason()) + ": " + job.message(),
             job.state() == pb::JobState::FAILED ? Tone::kBad : Tone::kWarn},
            columns, 3);
  }
  if (job.has_failure() && job.failure().message() != job.message()) {
    AddFact(lines, "failure",
            {Format("in attempt {}, {}", job.failure().attempt(), job.failure().message()), Tone::kWarn},
            columns, 2);
  }
  AddFact(lines, "raised", {job.failure().exception(), Tone::kBad}, columns, 2);
  if (job.failure().fault() != pb::Fault::UNKNOWN) {
    AddFact(lines, "verdict",
            Format("{}. {} {}", pb::Fault::Value_Name(job.failure().fault()), job.failure().action(),
                   job.failure().advice()),
            columns, 3);
  }
  for (const pb::Finding& finding : job.findings()) {
    if (finding.message() != job.message())
      AddFact(lines, "notice", {finding.message(), Tone::kWarn}, columns, 2);
  }
  const pb::Explanation& why = picture.explanation;
  AddFact(lines, "start",
          why.has_expected_start_at() ? "in " + RunTimeOf(ToTimestamp(WallMicros()), why.expected_start_at())
                                      : why.start_note(),
          columns);
  for (const auto& other : why.blockers()) {
    AddFact(lines, &other == &why.blockers(0) ? "behind" : "",
            Format("job {} of {}, {}: {}", other.job(), other.user(),
                   jobspec::CountGpus(std::llround(other.gpus() * jobspec::kWholeGpu)), other.why()),
            columns);
  }
  for (const auto& nodes : why.nodes()) {
    AddFact(lines, &nodes == &why.nodes(0) ? "now" : "",
            Format("{}: {} ({})", Count(nodes.count(), "node"), nodes.text(), nodes.names()), columns);
  }
  for (const auto& other : why.suggestions())
    AddFact(lines, "sooner", other.text() + ": " + Join(other.options(), " "), columns, 2);
}

// A bar for each of at most `width` equal runs of points, as high as their mean.
std::string Sparkline(const pb::Metric& metric, int width) {
  const std::array bars = HasUnicode() ? std::array{"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"}
                                       : std::array{"_", ".", ",", "-", "~", "=", "*", "#"};
  const int count = metric.points_size();
  std::vector<double> means(std::clamp(width, 0, count));
  double low = INFINITY;
  double high = -low;
  for (int at = 0, runs = static_cast<int>(means.size()); at < runs; ++at) {
    const int first = at * count / runs;
    const int end = (at + 1) * count / runs;
    for (int i = first; i < end; ++i)
      means[at] += metric.points(i).has_value() ? metric.points(i).value() / (end - first) : NAN;
    low = std::fmin(low, means[at]);
    high = std::fmax(high, means[at]);
  }
  std::string text;
  for (const double mean : means) {
    const double share = high > low ? (mean / 2 - low / 2) / (high / 2 - low / 2) : 0.5;
    text += std::isfinite(mean + share) ? bars.at(std::lround(share * (bars.size() - 1))) : "!";
  }
  return text;
}

// As many metrics as have room get a line with a sparkline. The others share a line or two.
void AddMetrics(Lines& lines, const PageData& picture, Size room) {
  constexpr int kTextWidth = 60;
  const auto latest = [](const pb::Metric& metric) {
    return metric.has_latest() ? Format("{:.5g}", metric.latest()) : "nan";
  };
  std::vector<std::vector<Line>> rows;
  std::set<std::string> drawn;
  for (const pb::Metric& metric : picture.metrics.metrics()) {
    if (std::ssize(rows) >= room.rows) break;
    drawn.insert(metric.name());
    rows.push_back({Of(metric.name()), Of({latest(metric), Tone::kBold}),
                    Of({Format("{} {:.10g}", metric.axis(), metric.points().rbegin()->step()), Tone::kDim}),
                    Of({Sparkline(metric, std::clamp(room.columns - kTextWidth, 16, 80)), Tone::kLive})});
  }
  std::vector<std::string> others;
  for (const pb::Metric& metric : picture.job.metrics()) {
    if (!drawn.contains(metric.name())) others.push_back(metric.name() + "=" + latest(metric));
  }
  AddFact(lines, "metrics", {Join(others, " "), Tone::kLive}, room.columns, 2);
  if (!rows.empty())
    Append(lines,
           Tabulate({{"METRIC", 24}, {"LATEST", 11, true}, {"AT", 16}, {"HISTORY"}}, rows, room.columns));
}

Lines JobFacts(const PageData& picture, Size size) {
  const int columns = size.columns;
  const pb::Job& job = picture.job;
  Lines lines = {{{{Format(" Job {}  {}  ", job.id(), Shorten(job.name(), columns / 2)), Tone::kBold},
                   StateSpan(pb::JobState::Value_Name(job.state())),
                   job.has_started_at() ? "  " + RunTimeOf(job.started_at(), job.ended_at()) : "",
                   job.attempt() > 0 ? Format("  attempt {}", job.attempt()) : ""}}};
  AddFact(lines, "user",
          Format("{}, in project {} and queue {}", job.user(), job.spec().project(), job.spec().queue()),
          columns);
  AddFact(lines, "request", jobspec::DescribeRequest(job.spec()), columns);
  std::vector<std::string> words;
  for (const std::string& word : job.spec().roles(0).command()) words.push_back(ShellQuote(word));
  AddFact(lines, "command", ReplaceAll(Join(words, " "), "\n", " "), columns);
  std::vector<std::string> nodes;
  std::set<std::string> seen;
  for (const pb::Replica& replica : job.replicas()) {
    if (seen.insert(replica.node()).second) nodes.push_back(replica.node());
  }
  AddFact(lines, "nodes", CompressHostList(nodes), columns);
  AddWhy(lines, picture, columns);
  constexpr int kHeadingAndOthers = 3;
  AddMetrics(lines, picture, {Below(lines, size).rows - kHeadingAndOthers, columns});
  return lines;
}

std::string_view FromColumn(std::string_view text, size_t column) {
  for (; column > 0 && !text.empty(); --column) text.remove_prefix(std::max<size_t>(Utf8Length(text), 1));
  return text;
}

Lines LogLines(View& view, const PageData& picture, size_t room) {
  if (!picture.log_refusal.empty()) return {Of({" " + picture.log_refusal, Tone::kDim})};
  std::vector<const LogLine*> passing;
  for (const LogLine& line : picture.log) {
    if (Mentions(line.text, view.query.filter)) passing.push_back(&line);
  }
  if (passing.empty())
    return {Of(
        {picture.log.empty() ? " It has printed nothing." : " None of its last lines matches.", Tone::kDim})};
  const size_t whole = picture.log_dropped + passing.size();
  if (view.log_scroll != 0)
    view.log_end = std::max<int64_t>(
        static_cast<int64_t>(view.log_end.value_or(whole)) + std::exchange(view.log_scroll, 0), 0);
  if (view.log_end) view.log_end = std::max(*view.log_end, picture.log_dropped + room);
  if (view.log_end >= whole) view.log_end.reset();
  const size_t end = view.log_end.value_or(whole) - picture.log_dropped;
  Lines lines;
  for (const LogLine* line : std::span(passing).first(end).last(std::min(end, room))) {
    lines.push_back({{{line->label.empty() ? "" : "[" + line->label + "] ", Tone::kDim},
                      std::string(FromColumn(line->text, view.log_column))}});
  }
  return lines;
}

}  // namespace

Lines DrawJob(State& state, Size size) {
  const PageData& picture = *state.picture;
  View& view = state.view();
  Lines lines = JobFacts(picture, {size.rows * 3 / 5, size.columns});
  if (picture.job.replicas().empty()) return lines;
  lines.resize(std::min<size_t>(lines.size(), size.rows * 3 / 5));
  Lines log = LogLines(view, picture, std::max(Below(lines, size).rows - 1, 1));
  lines.push_back(
      {{{Format(" Log of {}{}", view.query.rank ? Format("rank {}", *view.query.rank) : "all ranks",
                view.log_end ? ", scrolled back; G follows it again" : ""),
         Tone::kBold}},
       true});
  Append(lines, std::move(log));
  return lines;
}

Lines DrawNode(State& state, Size size) {
  const pb::Node& node = state.picture->cluster.node();
  if (node.name().empty()) return {Of({" There is no node " + state.view().query.id, Tone::kBad})};
  Lines lines = {{{{Format(" Node {}  ", node.name()), Tone::kBold},
                   StateSpan(pb::NodeState::Value_Name(node.state())),
                   "  " + node.reason()}}};
  AddFact(lines, "holds",
          Format("{} of {}, {} of {}", node.cpus_allocated(), Count(node.cpus(), "CPU"),
                 FormatBytes(node.memory_allocated_mib() << 20), FormatBytes(node.memory_mib() << 20)),
          size.columns);
  AddFact(lines, "agent", Format("{} at {}", node.version(), node.address()), size.columns);
  for (const std::string& warning : node.warnings())
    AddFact(lines, "warning", {warning, Tone::kWarn}, size.columns);
  std::vector<std::vector<Line>> rows;
  for (const pb::Node::Device& gpu : node.gpus()) {
    const pb::GpuReading& reading = gpu.reading();
    const auto known = [](bool has, std::string text) { return Of(has ? std::move(text) : "-"); };
    rows.push_back({Of(std::to_string(gpu.index())), Of(gpu.model()),
                    Of(StateSpan(pb::Node::Device::State_Name(gpu.state()))),
                    known(gpu.has_job(), client::JobsOn(gpu)), Of(client::UsersOn(gpu)),
                    known(reading.has_utilization_percent(), Format("{}%", reading.utilization_percent())),
                    known(reading.has_memory_used_mib(),
                          Format("{}/{}G", reading.memory_used_mib() >> 10, gpu.memory_mib() >> 10)),
                    known(reading.has_temperature_c(), Format("{}C", reading.temperature_c())),
                    known(reading.has_power_w(), Format("{}W", reading.power_w())),
                    Of(client::RemarkOn(gpu))});
  }
  lines.emplace_back();
  if (!rows.empty()) {
    Append(lines, Tabulate({{"GPU"},
                            {"MODEL", 24, false, 110},
                            {"STATE"},
                            {"JOB"},
                            {"USER", 12},
                            {"USE", 4, true},
                            {"MEMORY", 9, true},
                            {"TEMP", 4, true},
                            {"POWER", 5, true},
                            {"NOTE"}},
                           rows, size.columns));
    lines.emplace_back();
  }
  Append(lines, DrawJobs(state, Below(lines, size)));
  return lines;
}

std::vector<const pb::Trial*> ListedTrials(const State& state) {
  std::vector<const pb::Trial*> trials;
  for (const pb::Trial& trial : state.picture->experiment.trials()) {
    std::string about = pb::TrialState::Value_Name(trial.state());
    for (const auto& [name, value] : trial.values()) about += Format(" {}={}", name, value);
    if (Mentions(about, state.view().query.filter)) trials.push_back(&trial);
  }
  return trials;
}

Lines DrawExperiment(State& state, Size size) {
  const pb::Experiment& experiment = state.picture->experiment;
  const pb::Search& search = experiment.spec().tune();
  Lines lines = {{{{Format(" Experiment {}  {}  ", experiment.id(), experiment.name()), Tone::kBold},
                   StateSpan(pb::ExperimentState::Value_Name(experiment.state()))}}};
  AddFact(
      lines, "search",
      Format("{} of {} of {}, to {} {}", experiment.counts().total(), Count(experiment.max_trials(), "trial"),
             experiment.algorithm(), search.maximize() ? "maximize" : "minimize", search.objective()),
      size.columns);
  AddFact(lines, "outcome", experiment.has_ended_at() ? experiment.message() : "", size.columns, 2);
  lines.emplace_back();
  std::vector<Column> columns = {{"TRIAL"}, {"STATE"}, {search.objective(), 14, true}, {"TIME", 8, true}};
  for (const pb::Parameter& parameter : search.parameters()) columns.push_back({parameter.name(), 14});
  const std::vector<const pb::Trial*> trials = ListedTrials(state);
  const auto row = [&](size_t at) {
    const pb::Trial& trial = *trials[at];
    std::vector cells = {Of(std::to_string(trial.trial())),
                         Of(StateSpan(pb::TrialState::Value_Name(trial.state()))),
                         Of({trial.has_score() ? Format("{:.5g}", trial.score()) : "-", Tone::kBold}),
                         Of(RunTimeOf(trial.started_at(), trial.ended_at()))};
    for (const pb::Parameter& parameter : search.parameters()) {
      cells.push_back(Of(parameter.type() == "float"
                             ? Format("{:.4g}", trial.parameters().at(parameter.name()).number_value())
                             : trial.values().at(parameter.name())));
    }
    return cells;
  };
  Append(lines, DrawList(state.view(), Below(lines, size), columns, trials.size(), row,
                         "No trial has been made yet."));
  return lines;
}

}  // namespace muster::top

#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>

#include "client/cli/jobs/commands.h"
#include "client/render/metric_text.h"
#include "client/session/code_diff.h"
#include "client/term/csv.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "joblog/log_lines.h"
#include "jobspec/formats/job_settings.h"

namespace muster::cli {
namespace {

using jobspec::NamedValues;
using Changes = google::protobuf::RepeatedPtrField<pb::JobDiff::Change>;

Changes ChangesBetween(const NamedValues& before, const NamedValues& after) {
  NamedValues all = before;
  all.insert(after.begin(), after.end());
  Changes changes;
  for (const auto& [name, value] : all) {
    if (before.contains(name) && after.contains(name) && after.at(name) == value) continue;
    pb::JobDiff::Change& change = *changes.Add();
    change.set_name(name);
    if (before.contains(name)) change.set_before(value);
    if (after.contains(name)) change.set_after(after.at(name));
  }
  return changes;
}

// They differ from one login to the next.
bool IsOfTerminal(const std::string& name) {
  constexpr std::array kStarts = {"SSH_",   "TERM", "TMUX",    "XDG_SESSION", "VSCODE_", "DBUS_", "DISPLAY",
                                  "WINDOW", "STY",  "GPG_TTY", "LS_COLORS",   "COLUMNS", "LINES"};
  return std::ranges::any_of(kStarts, [&](const char* start) { return name.starts_with(start); });
}

NamedValues AllVariables(const JobWithPayload& source) {
  NamedValues inherited(source.payload.environment().begin(), source.payload.environment().end());
  std::erase_if(inherited, [](const auto& variable) { return IsOfTerminal(variable.first); });
  return jobspec::VariablesOf(source.job.spec(), std::move(inherited));
}

std::string ChangesText(const char* heading, const Changes& changes) {
  Table table;
  for (const pb::JobDiff::Change& change : changes) {
    table.Add(
        {change.name(),
         change.has_before() ? Table::Cell(change.before(), Style::kBad) : Table::Cell("-", Style::kDim),
         {"->", Style::kDim},
         change.has_after() ? Table::Cell(change.after(), Style::kGood) : Table::Cell("-", Style::kDim)});
  }
  return changes.empty() ? "" : Styled(STDOUT_FILENO, Style::kBold, heading) + "\n" + table.Text("  ");
}

std::string DiffText(const pb::JobDiff& diff) {
  std::string text = ChangesText("spec", diff.spec()) + ChangesText("variables", diff.variables()) +
                     ChangesText("packages", diff.packages());
  if (!diff.code().empty()) text += Styled(STDOUT_FILENO, Style::kBold, "code") + "\n";
  for (const pb::JobDiff::File& file : diff.code()) text += Format("  {:8} {}\n", file.change(), file.path());
  for (const pb::JobDiff::File& file : diff.code()) {
    if (file.patch().empty()) continue;
    text += "\n";
    for (const std::string_view line :
         Split(std::string_view(file.patch()).substr(0, file.patch().size() - 1), '\n')) {
      const Style style = line.starts_with('+')   ? Style::kGood
                          : line.starts_with('-') ? Style::kBad
                          : line.starts_with('@') ? Style::kDim
                                                  : Style::kPlain;
      text += Styled(STDOUT_FILENO, style, CleanLine(line, Colour::kDrop)) + "\n";
    }
  }
  return text;
}

Result<int> Diff(const ParsedFlags& given) {
  if (given.words.size() != 2) return Invalid("give two jobs", "write `muster diff A B`");
  MUSTER_ASSIGN(client::Client client, Connect());
  std::array<JobWithPayload, 2> sides;
  for (size_t at = 0; at < sides.size(); ++at) {
    MUSTER_ASSIGN(sides.at(at).job, client::GetJob(client, given.words[at], client::Detail::kFull));
    MUSTER_ASSIGN(sides.at(at).payload, client::GetPayload(client, sides.at(at).job.id()));
  }
  const auto& [before, after] = sides;
  if (before.job.id() == after.job.id())
    return Invalid(Format("both are job {}", before.job.id()),
                   "a name stands for your newest job of that name, so give the ids");
  pb::JobDiff diff;
  if (std::ranges::any_of(sides, [](const JobWithPayload& side) {
        return !side.job.spec().dependency().empty() || !side.job.spec().resume_from().empty();
      }))
    diff.add_notes("files that came from other jobs are not compared");
  *diff.mutable_spec() = ChangesBetween(jobspec::SpecSettings(before.job), jobspec::SpecSettings(after.job));
  *diff.mutable_variables() = ChangesBetween(AllVariables(before), AllVariables(after));
  for (pb::JobDiff::Change& change : *diff.mutable_variables()) {
    if (change.has_before()) change.set_before(jobspec::Masked(change.name(), change.before()));
    if (change.has_after()) change.set_after(jobspec::Masked(change.name(), change.after()));
  }
  const auto& old_packages = before.job.provenance().packages();
  const auto& new_packages = after.job.provenance().packages();
  if (old_packages.empty() == new_packages.empty()) {
    *diff.mutable_packages() = ChangesBetween({old_packages.begin(), old_packages.end()},
                                              {new_packages.begin(), new_packages.end()});
  } else {
    diff.add_notes(Format("no packages of job {} are known, so those are not compared",
                          (old_packages.empty() ? before : after).job.id()));
  }
  MUSTER_TRY(AddCodeChanges(client, before, after, diff));
  if (given.Has("json")) {
    PrintJson(diff);
    return 0;
  }
  for (const std::string& note : diff.notes()) Note(note);
  const std::string text = DiffText(diff);
  text.empty()
      ? Note(Format("no difference was found between jobs {} and {}", before.job.id(), after.job.id()))
      : Print(text);
  return 0;
}

// An array stands for its elements.
Result<std::vector<pb::Job>> JobsToCompare(const std::vector<std::string>& names) {
  constexpr size_t kMostJobs = 1000;
  MUSTER_ASSIGN(client::Client client, Connect());
  std::vector<std::string> queue = names;
  std::vector<pb::Job> jobs;
  for (size_t at = 0; at < queue.size(); ++at) {
    if (jobs.size() + queue.size() - at > kMostJobs)
      return Invalid(Format("at most {} jobs can be compared", kMostJobs));
    MUSTER_ASSIGN(pb::Job job, client::GetJob(client, queue[at], client::Detail::kFull));
    if (!job.has_provenance()) MUSTER_TRY(ExpectOwnJob(client, job));
    if (job.has_metrics_damage()) Warn(job.metrics_damage());
    if (!job.has_array()) {
      jobs.push_back(std::move(job));
      continue;
    }
    pb::ListJobsRequest elements;
    elements.set_array(job.id());
    elements.set_all(true);
    elements.set_brief(true);
    MUSTER_ASSIGN(const pb::ListJobsResponse listing, client::ListAllJobs(client, elements));
    for (const pb::JobLine& line : listing.lines()) queue.push_back(line.id());
  }
  return jobs;
}

// A row for each job, below a row of headings. `number` formats the metrics.
std::vector<std::vector<std::string>> RowsOf(const pb::Comparison& comparison,
                                             const std::function<std::string(double)>& number) {
  std::set<std::string> settings;
  std::vector<std::string> metrics;
  for (const pb::Comparison::Entry& job : comparison.jobs()) {
    for (const auto& [name, value] : job.settings()) settings.insert(name);
    for (const pb::Metric& metric : job.metrics()) {
      if (std::ranges::count(metrics, metric.name()) == 0) metrics.push_back(metric.name());
    }
  }
  std::vector<std::vector<std::string>> rows = {{"job", "name", "state"}};
  rows[0].insert(rows[0].end(), settings.begin(), settings.end());
  rows[0].insert(rows[0].end(), metrics.begin(), metrics.end());
  for (const pb::Comparison::Entry& job : comparison.jobs()) {
    std::vector<std::string>& row =
        rows.emplace_back(std::vector{job.id(), job.name(), pb::JobState::Value_Name(job.state())});
    for (const std::string& name : settings)
      row.push_back(job.settings().contains(name) ? job.settings().at(name) : "");
    for (const std::string& name : metrics) {
      const auto metric = std::ranges::find(job.metrics(), name, &pb::Metric::name);
      row.push_back(metric == job.metrics().end() ? ""
                    : metric->has_latest()        ? number(metric->latest())
                                                  : "nan");
    }
  }
  return rows;
}

// The longer side runs down the screen.
std::string ComparisonText(const std::vector<std::vector<std::string>>& rows) {
  constexpr size_t kWidestCell = 48;
  const bool turns = rows[0].size() > rows.size();
  Table table;
  for (size_t line = 0; line < (turns ? rows[0].size() : rows.size()); ++line) {
    std::vector<Table::Cell> cells;
    for (size_t column = 0; column < (turns ? rows.size() : rows[0].size()); ++column) {
      const std::string& text = turns ? rows[column][line] : rows[line][column];
      cells.emplace_back(text.empty() ? "-" : Shorten(text, kWidestCell), line == 0 ? Style::kBold
                                                                          : turns && column == 0
                                                                              ? Style::kDim
                                                                              : Style::kPlain);
    }
    table.Add(cells);
  }
  return table.Text();
}

Result<int> Compare(const ParsedFlags& given) {
  if (given.words.empty()) return Invalid("no job is named", "give the jobs' ids or names");
  if (given.Has("csv") && given.Has("json")) return Invalid("--csv and --json are two formats", "keep one");
  MUSTER_ASSIGN(const std::vector<pb::Job> jobs, JobsToCompare(given.words));
  std::vector<NamedValues> settings(jobs.size());
  std::ranges::transform(jobs, settings.begin(), jobspec::RunSettings);
  std::set<std::string> differing;
  for (const NamedValues& own : settings) {
    for (const pb::JobDiff::Change& change : ChangesBetween(settings[0], own))
      differing.insert(change.name());
  }
  const std::vector<std::string> wanted = given.List("metrics");
  pb::Comparison comparison;
  for (size_t at = 0; at < jobs.size(); ++at) {
    pb::Comparison::Entry& entry = *comparison.add_jobs();
    entry.set_id(jobs[at].id());
    entry.set_name(jobs[at].name());
    entry.set_state(jobs[at].state());
    for (const auto& [name, value] : settings[at]) {
      if (differing.contains(name)) (*entry.mutable_settings())[name] = value;
    }
    for (const pb::Metric& metric : jobs[at].metrics()) {
      if (wanted.empty() || std::ranges::count(wanted, metric.name()) != 0) *entry.add_metrics() = metric;
    }
  }
  if (given.Has("json")) {
    PrintJson(comparison, "jobs");
  } else if (given.Has("csv")) {
    auto rows = RowsOf(comparison, [](double value) { return Format("{}", value); });
    // A spreadsheet takes a leading dash for a formula.
    for (std::string& heading : rows[0]) {
      if (heading.starts_with("--")) heading.replace(0, 2, "option ");
    }
    for (const auto& row : rows) Print(CsvRow(row));
  } else {
    Print(ComparisonText(RowsOf(comparison, ShortNumber)));
  }
  return 0;
}

}  // namespace

std::vector<Command> CompareCommands() {
  return {{.name = "compare",
           .summary = "Show jobs' latest metrics beside the settings in which they differ",
           .usage = {"[OPTIONS] JOB..."},
           .flags =
               [] {
                 return std::vector<Flag>{
                     {.name = "metrics", .value = "NAME,...", .help = "Only these metrics"},
                     {.name = "csv", .help = "Print a row for each job, as CSV"}};
               },
           .run = Compare},
          {.name = "diff",
           .summary = "Show how two of your jobs differ in spec, variables, packages and code",
           .usage = {"[OPTIONS] JOB JOB"},
           .run = Diff}};
}

}  // namespace muster::cli

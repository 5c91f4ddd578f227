#include "scheduler/replay/trace.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "jobspec/model/limits.h"

namespace muster::replay {
namespace {

constexpr size_t kMaxTraceJobs = 1'000'000;
constexpr size_t kMaxColumns = 256;
constexpr int64_t kLongestRun = jobspec::kMaxTimeLimitSeconds / 3;
constexpr int64_t kLatestSubmission = 10'000'000'000;

using Row = std::vector<std::string>;

Result<Row> SplitRow(std::string_view line, char separator) {
  Row cells(1);
  bool quoted = false;
  for (const char c : line) {
    if (c == '"') {
      quoted = !quoted;
    } else if (c == separator && !quoted) {
      cells.emplace_back();
    } else {
      cells.back() += c;
    }
    if (cells.size() > kMaxColumns) return Invalid(Format("it has more than {} columns", kMaxColumns));
  }
  if (quoted) return Invalid("a quote is not closed", "a cell cannot span lines");
  for (std::string& cell : cells) cell = std::string(Trim(cell));
  return cells;
}

class Columns {
 public:
  static Result<Columns> From(std::string_view heading) {
    Columns columns;
    const size_t first = heading.find_first_of(",;\t");
    columns.separator_ = first == std::string_view::npos ? ',' : heading[first];
    MUSTER_ASSIGN(const Row names, SplitRow(heading, columns.separator_));
    columns.size_ = names.size();
    for (size_t at = 0; at < names.size(); ++at) {
      if (!columns.positions_.emplace(Lower(names[at]), at).second && !names[at].empty())
        return Invalid("there are two columns " + Quoted(names[at]));
    }
    for (const std::string name : {"submit_s", "duration_s", "gpus"}) {
      if (!columns.positions_.contains(name))
        return Invalid("there is no column " + name,
                       "start the file with the line submit_s,duration_s,gpus,user");
    }
    return columns;
  }

  [[nodiscard]] Result<TraceJob> Read(std::string_view line) const {
    MUSTER_ASSIGN(const Row row, SplitRow(line, separator_));
    if (row.size() != size_)
      return Invalid(Format("it has {}, and the heading has {}", Count(row.size(), "cell"), size_));
    TraceJob job{.project = Text(row, "project"), .queue = Text(row, "queue")};
    if (!Text(row, "user").empty()) job.user = Text(row, "user");
    MUSTER_ASSIGN(job.submit_s, Number(row, "submit_s", kLatestSubmission));
    MUSTER_ASSIGN(job.duration_s, Number(row, "duration_s", kLongestRun));
    MUSTER_ASSIGN(job.gpus, Number(row, "gpus", int64_t{jobspec::kMaxGpus} * jobspec::kMaxReplicas));
    if (!Text(row, "time_limit_s").empty()) {
      MUSTER_ASSIGN(job.time_limit_s, Number(row, "time_limit_s", jobspec::kMaxTimeLimitSeconds));
    }
    return job;
  }

 private:
  [[nodiscard]] std::string Text(const Row& row, const std::string& name) const {
    return positions_.contains(name) ? row[positions_.at(name)] : "";
  }

  // Rounded to a whole one.
  [[nodiscard]] Result<int64_t> Number(const Row& row, const std::string& name, int64_t most) const {
    const std::string text = Text(row, name);
    const Result<double> number = ParseNumber(separator_ == ',' ? text : ReplaceAll(text, ",", "."));
    if (!number.ok()) return number.error().At(name);
    if (*number < 0 || *number > static_cast<double>(most))
      return Invalid(Format("{}: {} is not between 0 and {}", name, Quoted(text), most));
    return static_cast<int64_t>(name == "gpus" ? std::ceil(*number) : std::round(*number));
  }

  char separator_ = ',';
  size_t size_ = 0;
  std::map<std::string, size_t> positions_;
};

}  // namespace

Result<Trace> ReadTrace(std::string_view bytes, const std::string& name) {
  const auto text = NormalizeTextFile(bytes);
  if (!text.ok()) return text.error().At(name);
  Trace trace{name, {}};
  std::optional<Columns> columns;
  size_t number = 0;
  for (std::string_view rest = *text; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    ++number;
    if (line.find_first_not_of(" \t,;") == std::string_view::npos || line.starts_with('#')) continue;
    if (!columns) {
      const auto heading = Columns::From(line);
      if (!heading.ok()) return heading.error().At(Format("{}:{}", name, number));
      columns = *heading;
      continue;
    }
    auto job = columns->Read(line);
    if (!job.ok()) return job.error().At(Format("{}:{}", name, number));
    if (trace.jobs.size() == kMaxTraceJobs)
      return Invalid(Format("{} has more than {} jobs", name, kMaxTraceJobs));
    trace.jobs.emplace_back(std::move(*job)).line = number;
  }
  if (trace.jobs.empty()) return Invalid(name + " has no jobs");
  std::ranges::stable_sort(trace.jobs, {}, &TraceJob::submit_s);
  const int64_t start = trace.jobs.front().submit_s;
  for (TraceJob& job : trace.jobs) job.submit_s -= start;
  return trace;
}

}  // namespace muster::replay

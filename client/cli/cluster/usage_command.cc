#include <algorithm>
#include <ctime>

#include "client/cli/cluster/commands.h"
#include "client/term/csv.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "proto/sharing_api.pb.h"

namespace muster::cli {
namespace {

constexpr int kMaxUsagePeriods = 1000;
constexpr int64_t kSecondMicros = 1'000'000;
constexpr time_t kOneHour = 3600;

std::vector<Flag> UsageFlags() {
  return {{.name = "by",
           .value = "WHAT,...",
           .help = "Rows for each user, project, and hour, day, week, month or year (default: project,user)"},
          {.name = "since", .value = "WHEN", .help = "Such as 7d or 2026-01-01 (default: 30d)"},
          {.name = "until",
           .value = "WHEN",
           .help = "The same, for the end, which is not included (default: now)"},
          {.name = "user", .letter = 'u', .value = "NAME", .help = "Only this user's"},
          {.name = "project", .value = "NAME", .help = "Only this project's"},
          {.name = "csv", .help = "Print CSV"}};
}

// In local time. A week starts on Monday.
time_t NextPeriod(time_t moment, const std::string& period) {
  if (period == "hour") return moment + kOneHour;
  std::tm time{};
  localtime_r(&moment, &time);
  std::tm next{.tm_mday = time.tm_mday + 1, .tm_mon = time.tm_mon, .tm_year = time.tm_year, .tm_isdst = -1};
  if (period == "week") next.tm_mday = time.tm_mday + 7 - (time.tm_wday + 6) % 7;
  if (period == "month" || period == "year") {
    next.tm_mday = 1;
    next.tm_mon = period == "year" ? 12 : time.tm_mon + 1;
  }
  return std::mktime(&next);
}

Result<pb::GetUsageRequest> ReadUsageRequest(const ParsedFlags& given, std::string& period) {
  MUSTER_ASSIGN(const pb::ListJobsRequest filter, ReadFilter(given));
  pb::GetUsageRequest request;
  request.set_user(filter.user());
  request.set_project(filter.project());
  const std::vector<std::string> periods = {"hour", "day", "week", "month", "year"};
  for (const std::string& word :
       given.Has("by") ? given.List("by") : std::vector<std::string>{"project", "user"}) {
    const std::string by = Lower(Trim(word));
    if (by == "user") {
      request.set_by_user(true);
    } else if (by == "project") {
      request.set_by_project(true);
    } else if (std::ranges::count(periods, by) == 0 || !std::exchange(period, by).empty()) {
      return Invalid("--by: cannot have rows by " + Quoted(word),
                     "name user, project, and at most one of " + Join(periods, ", "));
    }
  }
  MUSTER_ASSIGN(const int64_t since_micros,
                ParsePast("since", given.Has("since") ? given.Value("since") : "30d"));
  MUSTER_ASSIGN(const int64_t until_micros,
                ParsePast("until", given.Has("until") ? given.Value("until") : "0s"));
  if (since_micros >= until_micros) return Invalid("--since is not before --until");
  // Usage is kept by the hour. A date stays as it is, so that reports for adjacent days add up.
  time_t since = since_micros / kSecondMicros;
  if (since_micros % (kOneHour / 4 * kSecondMicros) != 0) since -= since % kOneHour;
  const time_t until = (until_micros + kSecondMicros - 1) / kSecondMicros;
  for (time_t edge = since; edge < until; edge = period.empty() ? until : NextPeriod(edge, period)) {
    if (request.edges_size() == kMaxUsagePeriods)
      return Invalid(Format("that is more than {} periods", kMaxUsagePeriods),
                     "ask for longer ones, or fewer");
    request.add_edges()->set_seconds(edge);
  }
  request.add_edges()->set_seconds(until);
  return request;
}

std::string UsageText(const pb::GetUsageRequest& request, const pb::UsageReport& report,
                      const std::string& period, bool csv) {
  using Cells = std::vector<std::string>;
  const auto cells = [&](const std::string& when, const std::string& project, const std::string& user,
                         Cells rest) {
    if (request.by_user()) rest.insert(rest.begin(), user);
    if (request.by_project()) rest.insert(rest.begin(), project);
    if (!period.empty()) rest.insert(rest.begin(), when);
    return rest;
  };
  const auto numbers = [csv](const pb::UsageRow& row) {
    const int digits = csv ? 6 : 2;
    return Cells{Format("{:.{}f}", row.gpu_hours(), digits),
                 Format("{:.{}f}", row.cpu_hours(), digits),
                 std::to_string(row.jobs()),
                 Format("{:.{}f}", row.running_gpu_hours(), digits),
                 Format("{:.{}f}", row.starting_gpu_hours(), digits),
                 Format("{:.{}f}", row.hung_gpu_hours(), digits),
                 Format("{:.{}f}", row.lost_gpu_hours(), digits)};
  };
  const std::map<std::string, size_t> widths = {{"", 0},      {"hour", 16}, {"day", 10},
                                                {"week", 10}, {"month", 7}, {"year", 4}};
  std::vector<Cells> rows;
  pb::UsageRow total;
  for (const pb::UsageRow& row : report.rows()) {
    rows.push_back(cells(FormatLocal(row.since()).substr(0, widths.at(period)), row.project(), row.user(),
                         numbers(row)));
    total.set_gpu_hours(total.gpu_hours() + row.gpu_hours());
    total.set_cpu_hours(total.cpu_hours() + row.cpu_hours());
    total.set_running_gpu_hours(total.running_gpu_hours() + row.running_gpu_hours());
    total.set_starting_gpu_hours(total.starting_gpu_hours() + row.starting_gpu_hours());
    total.set_hung_gpu_hours(total.hung_gpu_hours() + row.hung_gpu_hours());
    total.set_lost_gpu_hours(total.lost_gpu_hours() + row.lost_gpu_hours());
    total.set_jobs(total.jobs() + row.jobs());
  }
  if (csv) {
    std::string text = CsvRow(cells(period, "project", "user",
                                    {"gpu_hours", "cpu_hours", "jobs", "running_gpu_hours",
                                     "starting_gpu_hours", "hung_gpu_hours", "lost_gpu_hours"}));
    for (const Cells& row : rows) text += CsvRow(row);
    return text;
  }
  Table table(cells(Upper(period), "PROJECT", "USER",
                    {"GPU HOURS", "CPU HOURS", "JOBS", "RUNNING", "STARTING", "HUNG", "LOST"}));
  if (rows.size() > 1) rows.emplace_back(cells("", "", "", numbers(total)))[0] = "total";
  for (const Cells& row : rows) table.Add(std::vector<Table::Cell>(row.begin(), row.end()));
  return table.Text();
}

Result<int> ShowUsage(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  if (given.Has("csv") && given.Has("json")) return Invalid("--csv and --json are two formats", "keep one");
  std::string period;
  MUSTER_ASSIGN(const pb::GetUsageRequest request, ReadUsageRequest(given, period));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::UsageReport report, client.Call<pb::UsageReport>("GetUsage", request));
  if (!given.Has("json") && !given.Has("csv"))
    Note(Format("from {} to {}", FormatLocal(request.edges(0)), FormatLocal(*request.edges().rbegin())));
  given.Has("json") ? PrintJson(report, "rows") : Print(UsageText(request, report, period, given.Has("csv")));
  return 0;
}

}  // namespace

std::vector<Command> UsageCommands() {
  return {{.name = "usage",
           .summary = "Show GPU hours by user, project and period",
           .usage = {"[OPTIONS]"},
           .flags = UsageFlags,
           .run = ShowUsage,
           .details = "It counts what jobs hold, from placement to release, also while they run and after "
                      "they are removed. The last four columns divide the GPU hours."}};
}

}  // namespace muster::cli

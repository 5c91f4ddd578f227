#include <algorithm>

#include "client/requests/jobs.h"
#include "client/session/connect.h"
#include "client/slurm/account_fields.h"
#include "client/slurm/commands.h"
#include "client/slurm/json.h"
#include "client/slurm/selection.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/formats/begin.h"
#include "jobspec/model/slurm_components.h"
#include "proto/files_api.pb.h"

namespace muster::slurm {
namespace {

struct Period {
  int64_t from;
  int64_t to;
};

Result<int64_t> ReadMoment(const ParsedFlags& given, const char* flag, const char* otherwise) {
  constexpr int64_t kDay = 86400;
  const int64_t now = WallMicros() / 1'000'000;
  const std::string text = given.Has(flag) ? given.Value(flag) : otherwise;
  const auto moment = jobspec::ParseMoment(text, now);
  if (!moment.ok()) return moment.error().At(Format("--{}", flag));
  // Here a time of day is today's.
  const bool is_tomorrows = !moment->is_relative && text.find_first_of("-/") == std::string::npos &&
                            moment->seconds >= jobspec::ParseMoment("tomorrow", now)->seconds;
  return moment->seconds + (moment->is_relative ? now : 0) -
         (is_tomorrows && Lower(text) != "tomorrow" ? kDay : 0);
}

// --ncpus and --nnodes take a number or a range.
Status KeepWithin(const ParsedFlags& given, const char* flag, uint64_t Totals::* amount,
                  std::vector<pb::Job>& rows) {
  if (!given.Has(flag)) return {};
  const std::string text = given.Value(flag);
  const auto ends = Split(text, '-');
  const auto least = ParseDigits(ends.front());
  const auto most = ParseDigits(ends.back());
  if (!least || !most || ends.size() > 2)
    return Invalid(Format("--{}: {} is neither N nor MIN-MAX", flag, Quoted(text)));
  std::erase_if(rows, [&](const pb::Job& job) {
    return TotalsOf(job).*amount < *least || TotalsOf(job).*amount > *most;
  });
  return {};
}

// Without a maximum, the minimum is the very limit that a job must have.
Status KeepByLimit(const ParsedFlags& given, std::vector<pb::Job>& rows) {
  if (!given.Has("timelimit-min") && !given.Has("timelimit-max")) return {};
  MUSTER_ASSIGN(const int64_t least, ReadSeconds(given, "timelimit-min", 0));
  MUSTER_ASSIGN(const int64_t most, ReadSeconds(given, "timelimit-max", least));
  std::erase_if(rows, [&](const pb::Job& job) {
    const int64_t limit = job.spec().time_limit_s();
    return limit == 0 || limit < least || limit > most;
  });
  return {};
}

// Puts a row for each earlier attempt before its job's.
Result<std::vector<pb::Job>> WithEarlierAttempts(client::Client& client, const std::vector<pb::Job>& rows) {
  std::vector<pb::Job> all;
  for (const pb::Job& row : rows) {
    const auto full = row.attempt() > 0 || row.state() == pb::JobState::PENDING
                          ? client::GetJob(client, WholeJobId(row.id()), client::Detail::kFull)
                          : pb::Job();
    if (!IsMissing(full)) MUSTER_TRY(full);
    pb::Job last = row;
    for (const pb::Attempt& attempt : full.ok() ? full->attempts() : pb::Job::default_instance().attempts()) {
      if (attempt.number() == row.attempt() && row.state() != pb::JobState::PENDING) {
        *last.mutable_started_at() = attempt.placed_at();
        break;
      }
      pb::Job& past = all.emplace_back(row);
      past.set_state(pb::JobState::FAILED);
      past.set_reason(attempt.reason() == pb::Reason::NODE_LOST || attempt.reason() == pb::Reason::PREEMPTED
                          ? attempt.reason()
                          : pb::Reason::REQUEUED);
      past.set_attempt(attempt.number());
      past.set_exit_code(0);
      past.clear_step_count();
      *past.mutable_started_at() = attempt.placed_at();
      *past.mutable_ended_at() = attempt.ended_at();
      const jobspec::SlurmComponent own = jobspec::ComponentsOf(full->spec()).at(OffsetOf(row).value_or(0));
      const bool is_component = OffsetOf(row).has_value();
      past.mutable_replicas()->Assign(
          attempt.replicas().begin() + own.first,
          is_component ? attempt.replicas().begin() + own.end : attempt.replicas().end());
    }
    all.push_back(std::move(last));
  }
  return all;
}

// With a time, --state asks what a job was then. --starttime alone asks about that moment, and for the jobs
// that have ended since.
HadState StateTest(const ParsedFlags& given, Period period) {
  if (!given.Has("starttime") && !given.Has("endtime")) return nullptr;
  const int64_t last = given.Has("endtime") ? period.to : period.from;
  return [=](const pb::Job& job, const std::string& state) {
    const int64_t end = job.has_ended_at() ? job.ended_at().seconds() : INT64_MAX;
    const bool has_run = job.has_started_at() && job.state() != pb::JobState::PENDING;
    const int64_t start = has_run ? job.started_at().seconds() : end;
    const int64_t eligible = EligibleTime(job).seconds();
    if (state == "PENDING") return eligible != 0 && eligible <= last && start >= period.from;
    if (state == "RUNNING") return has_run && start <= last;
    return state == StateName(job) && (!job.has_ended_at() || end <= period.to);
  };
}

Result<std::vector<pb::Job>> FindAccounted(client::Client& client, const ParsedFlags& given,
                                           std::vector<std::string> ids, Period period) {
  const std::string whole = Lower(given.Value("whole-hetjob"));
  MUSTER_ASSIGN(std::vector<pb::Job> rows, RowsOfAll(client, ids));
  if (whole == "yes") {
    for (const pb::Job& row : rows) {
      if (OffsetOf(row)) ids.insert(ids.begin(), WholeJobId(row.id()));
    }
    MUSTER_ASSIGN(rows, RowsOfAll(client, ids));
  }
  if (whole == "no") {
    std::erase_if(rows, [&](const pb::Job& row) {
      return OffsetOf(row) > 0 &&
             std::ranges::count(ids, row.id()) + std::ranges::count(ids, RawId(row)) == 0;
    });
  }
  if (!given.Has("jobs")) {
    MUSTER_ASSIGN(const pb::Cluster cluster, client.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest()));
    MUSTER_ASSIGN(rows,
                  AllRows(client, true, given.Has("allusers") || given.Has("user") ? "" : cluster.user()));
  }
  if (given.Has("duplicates")) {
    MUSTER_ASSIGN(rows, WithEarlierAttempts(client, rows));
  }
  std::erase_if(rows, [&](const pb::Job& job) {
    return job.submitted_at().seconds() > period.to ||
           (job.has_ended_at() && job.ended_at().seconds() < period.from);
  });
  MUSTER_TRY(Filter(client, given, rows, StateTest(given, period)));
  MUSTER_TRY(KeepWithin(given, "ncpus", &Totals::cpus, rows));
  MUSTER_TRY(KeepWithin(given, "nnodes", &Totals::nodes, rows));
  MUSTER_TRY(KeepByLimit(given, rows));
  return given.Has("array") ? Unfold(std::move(rows)) : rows;
}

std::string FormatOf(const ParsedFlags& given) {
  if (given.Has("brief")) return "JobID,State,ExitCode";
  if (given.Has("long"))
    return "JobID,JobIDRaw,JobName,Partition,MaxRSS,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,ReqTRES,"
           "AllocTRES";
  const std::string format = given.Has("format") ? Join(given.List("format"), ",") : GetEnv("SACCT_FORMAT");
  return format.empty() ? "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode" : format;
}

// The job's own row, and then those of its steps.
Result<std::vector<Row>> RowsWithSteps(client::Client& client, const ParsedFlags& given, const pb::Job& job,
                                       const std::vector<std::string>& ids, Period period) {
  // DerivedExitCode, which may be abbreviated, comes from the steps.
  const std::string fields = "," + Lower(FormatOf(given));
  const bool needs_steps =
      !given.Has("allocations") || fields.find(",de") != std::string::npos || fields == ",all";
  MUSTER_ASSIGN(const std::vector<Row> steps, needs_steps ? StepRowsOf(client, job) : std::vector<Row>());
  std::vector<Row> rows = {{job}};
  const auto highest = std::ranges::max_element(steps, {}, &Row::step_exit_code);
  if (highest != steps.end() && highest->step_exit_code != 0) rows[0].derived_exit = highest->exit;
  std::ranges::copy_if(steps, std::back_inserter(rows),
                       [&](const Row& step) { return !given.Has("allocations") && IsAmong(step, ids); });
  for (Row& row : rows) {
    if (!given.Has("truncate") || row.start.seconds() == 0) continue;
    const int64_t end = row.end.seconds() != 0 ? row.end.seconds() : WallMicros() / 1'000'000;
    row.start.set_seconds(std::max(row.start.seconds(), period.from));
    row.end.set_seconds(std::min(end, period.to));
  }
  return rows;
}

// For --batch-script and --env-vars.
Result<std::string> SourceOf(client::Client& client, const ParsedFlags& given, const pb::Job& job) {
  const std::string rule = std::string(80, '-') + "\n";
  if (given.Has("batch-script")) {
    pb::GetScriptRequest request;
    request.set_job(WholeJobId(job.id()));
    MUSTER_ASSIGN(const pb::Script script, client.Call<pb::Script>("GetScript", request));
    return (given.Has("noheader") ? "" : Format("Batch Script for {}\n{}", job.id(), rule)) + script.text();
  }
  MUSTER_ASSIGN(const pb::Payload payload, client::GetPayload(client, WholeJobId(job.id())));
  std::string text = given.Has("noheader") ? "" : Format("Environment used for {}\n{}", job.id(), rule);
  for (const auto& [name, value] : std::map(payload.environment().begin(), payload.environment().end()))
    text += Printable(Format("{}={}", name, value)) + "\n";
  return text;
}

}  // namespace

QueryFlags SacctFlags() {
  return {WithReportFlags(
              {{"jobs", 'j', "job", "ID,...", "Only these jobs; may be repeated"},
               {"user", 'u', "uid", "NAME,...", "These users' jobs (default: yours)"},
               {.name = "allusers", .letter = 'a', .help = "Everybody's"},
               {"group", 'g', "gid", "NAME,...", "Only of users whose own group is one of these"},
               {"starttime", 'S', "", "WHEN", "Those that had not ended by then (default: midnight)"},
               {"endtime", 'E', "", "WHEN", "Those that were submitted by then"},
               {.name = "truncate", .letter = 'T', .help = "Count only the time between those two"},
               {"states", 's', "state", "STATE,...", "Only in these states"},
               {"reason", 'R', "", "REASON,...", "Only with these reasons"},
               {"name", 0, "", "NAME,...", "Only of these names"},
               {"account", 'A', "accounts", "NAME,...", "Only of these projects"},
               {"partition", 'r', "", "NAME,...", "Only in these queues"},
               {"qos", 'q', "", "NAME,...", "Only those that were submitted with this --qos"},
               {"wckey", 'W', "wckeys", "NAME,...", "Only those that were submitted with this --wckey"},
               {"constraints", 'C', "", "TEXT,...", "Only those that were submitted with this --constraint"},
               {"nodelist", 'N', "", "NODES", "Only on these nodes"},
               {"nnodes", 'i', "", "MIN[-MAX]", "Only with this many nodes"},
               {"ncpus", 'I', "", "MIN[-MAX]", "Only with this many CPUs"},
               {"timelimit-min", 'k', "", "TIME", "Only with this time limit, or up to --timelimit-max"},
               {"timelimit-max", 'K', "", "TIME", "Only with at most this time limit"},
               {"whole-hetjob", 0, "", "yes|no",
                "All components of a heterogeneous job, or only the named ones", "yes"},
               ClustersFlag(),
               {"format", 'o', "fields", "FIELD[%WIDTH],...", "The fields"},
               {.name = "helpformat", .letter = 'e', .help = "List the fields"},
               {.name = "brief", .letter = 'b', .help = "Id, state and exit code"},
               {.name = "long", .letter = 'l', .help = "More fields"},
               JsonFlag(),
               {.name = "batch-script", .letter = 'B', .help = "Each job's script, in place of the fields"},
               {.name = "env-vars", .help = "Each job's environment, in place of the fields"},
               {"units", 0, "", "K|M|G|T|P", "For memory"},
               {.name = "noconvert", .help = "Memory in MiB"},
               {.name = "allocations", .letter = 'X', .help = "No lines for steps"},
               {.name = "duplicates", .letter = 'D', .help = "A line for each attempt"},
               {.name = "array", .help = "A line for each element of an array"},
               {"delimiter", 0, "", "TEXT", "In place of the |"},
               {"help", 'h', "usage", "", "Show this help"},
               {"allclusters", 'L'},
               {"completion", 'c'},
               {"federation"},
               {"local"},
               {"use-local-uid"},
               {"expand-patterns"}}),
          {{"verbose", 'v'}},
          {{"associations", 'x', "", "V", "use --user and --account"},
           {"file", 'f', "", "V", "drop it; the scheduler has the records"},
           {"flags", 'F', "", "V", "drop it; Muster does not note which pass has started a job"}}};
}

Result<int> Sacct(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  if (given.Has("helpformat")) {
    cli::Print(AccountReport::FieldNames());
    return 0;
  }
  const bool shows_source = given.Has("batch-script") || given.Has("env-vars");
  if (shows_source && !given.Has("jobs")) return Invalid("--batch-script and --env-vars need --jobs");
  MUSTER_ASSIGN(const AccountReport report, AccountReport::Make(given, FormatOf(given), false));
  MUSTER_ASSIGN(const std::vector<std::string> ids, ExpandJobIds(ValuesOf(given, "jobs")));
  MUSTER_ASSIGN(const int64_t from,
                ReadMoment(given, "starttime", given.Has("jobs") ? "1970-01-02" : "today"));
  MUSTER_ASSIGN(const int64_t to, ReadMoment(given, "endtime", "now+1day"));
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  MUSTER_ASSIGN(const std::vector<pb::Job> jobs, FindAccounted(client, given, ids, {from, to}));
  std::string text = shows_source ? "" : report.Headings();
  JsonListing listing("jobs");
  for (const pb::Job& job : jobs) {
    if (shows_source) {
      MUSTER_ASSIGN(const std::string source,
                    OffsetOf(job) > 0 ? std::string() : SourceOf(client, given, job));
      text += source;
      continue;
    }
    MUSTER_ASSIGN(const std::vector<Row> rows, RowsWithSteps(client, given, job, ids, {from, to}));
    if (given.Has("json")) listing.Add(AccountJson(rows));
    for (const Row& row : rows) text += given.Has("json") ? "" : report.Line(row);
  }
  cli::Print(given.Has("json") && !shows_source ? listing.Text() : text);
  return 0;
}

}  // namespace muster::slurm

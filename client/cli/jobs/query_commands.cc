#include "client/cli/jobs/commands.h"
#include "client/render/health_text.h"
#include "client/render/job_text.h"
#include "client/render/metric_text.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"

namespace muster::cli {
namespace {

Result<int> Queue(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(pb::ListJobsRequest filter, ReadFilter(given));
  filter.set_brief(!given.Has("json"));
  filter.set_mine(given.Has("me"));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::ListJobsResponse listing, client::ListAllJobs(client, filter));
  given.Has("json") ? PrintJson(listing, "jobs") : Print(QueueText(listing));
  return 0;
}

Result<int> Show(const ParsedFlags& given) {
  MUSTER_ASSIGN(const std::string name, ExpectOneJob(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::Job job, client::GetJob(client, name, client::Detail::kFull));
  given.Has("json") ? PrintJson(job) : Print(JobText(job));
  return 0;
}

Result<int> Metrics(const ParsedFlags& given) {
  if (given.words.empty()) return Invalid("no job is named", "give one job's id or name");
  if (given.Has("csv") && given.Has("json")) return Invalid("--csv and --json are two formats", "keep one");
  pb::GetMetricsRequest request;
  request.set_job(Printable(given.words[0]));
  for (const std::string& name : std::span(given.words).subspan(1)) request.add_names(Printable(name));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::MetricList list, client.Call<pb::MetricList>("GetMetrics", request));
  for (const std::string& name : request.names()) {
    if (std::ranges::count(list.metrics(), name, &pb::Metric::name) != 0) continue;
    return Error{ErrorCode::kNotFound, Format("job {} has reported no {}", request.job(), Quoted(name)),
                 Format("`muster metrics {}` lists its metrics", ShellQuote(request.job()))};
  }
  if (list.metrics().empty())
    Note(
        "it has reported no metric; its first rank does so by printing name=value, or a number where its "
        "--metrics-pattern has one");
  if (list.has_damage()) Warn(list.damage());
  if (list.truncated()) Warn("it has reported too many names, and the later ones are left out");
  if (given.Has("json")) {
    PrintJson(list, "metrics");
  } else {
    Print(given.Has("csv")          ? PointsCsv(list)
          : request.names().empty() ? MetricsText(list.metrics())
                                    : PointsText(list));
  }
  return 0;
}

Result<int> ShowStacks(const ParsedFlags& given) {
  MUSTER_ASSIGN(const std::string name, ExpectOneJob(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  pb::GetStacksRequest request;
  request.set_job(Printable(name));
  MUSTER_ASSIGN(const pb::Stacks stacks, client.Call<pb::Stacks>("GetStacks", request));
  given.Has("json") ? PrintJson(stacks) : Print(StacksText(stacks));
  return 0;
}

std::vector<Flag> WaitFlags() {
  return {{.name = "until", .value = "running|ended", .help = "What to wait for (default: ended)"},
          {.name = "timeout", .value = "DURATION", .help = "Exit with 124 after this long"}};
}

Result<client::Until> ReadUntil(const ParsedFlags& given) {
  const std::string until = Lower(given.Value("until"));
  if (until == "running") return client::Until::kRunning;
  if (until == "ended" || !given.Has("until")) return client::Until::kEnded;
  return Invalid("--until: " + Quoted(until) + " is neither running nor ended");
}

Result<int> Wait(const ParsedFlags& given) {
  MUSTER_ASSIGN(const client::Until until, ReadUntil(given));
  MUSTER_ASSIGN(const client::Deadline deadline, ReadDeadline(given));
  if (given.words.empty()) return Invalid("no job is named", "give the jobs' ids or names");
  MUSTER_ASSIGN(client::Client client, Connect());
  std::vector<pb::Job> jobs;
  client.WaitOutAnyOutage();
  for (const std::string& name : given.words) {
    MUSTER_ASSIGN(jobs.emplace_back(), client::GetJob(client, name, client::Detail::kBrief, deadline));
  }
  MUSTER_ASSIGN(const bool in_time, client::AwaitJobs(client, jobs, until, deadline));
  int status = in_time ? 0 : kExitTimeout;
  if (!in_time) Note("timed out");
  for (const pb::Job& job : jobs) {
    Note(OutcomeText(job));
    if (status == 0) status = job.exit_code();
  }
  if (given.Has("json")) PrintJson(jobs);
  return status;
}

}  // namespace

std::vector<Command> QueryCommands() {
  return {
      {.name = "queue",
       .summary = "List the unfinished jobs",
       .usage = {"[OPTIONS]"},
       .flags =
           [] {
             std::vector<Flag> flags = FilterFlags();
             flags.push_back({.name = "me", .help = "Only your own jobs"});
             return flags;
           },
       .run = Queue},
      {.name = "show",
       .summary = "Show a job's spec, replicas, metrics, attempts, cause of failure and events",
       .usage = {"[OPTIONS] JOB"},
       .run = Show,
       .details = "JOB is an id, or a name, which stands for your newest job of that name."},
      {.name = "metrics",
       .summary = "Show the numbers that a job has reported",
       .usage = {"[OPTIONS] JOB [NAME...]"},
       .flags = [] { return std::vector<Flag>{{.name = "csv", .help = "Print each value, as CSV"}}; },
       .run = Metrics,
       .details = "A job reports one when its first rank prints name=value. With names, it lists each value "
                  "of those."},
      {.name = "stacks",
       .summary = "Show where each rank of a job is, and which is not with the others",
       .usage = {"[OPTIONS] JOB"},
       .run = ShowStacks,
       .details = "Python's frames need py-spy on the nodes. Of a job that has ended, it shows those of its "
                  "last stall."},
      {.name = "wait",
       .summary = "Wait for jobs to end",
       .usage = {"[OPTIONS] JOB..."},
       .flags = WaitFlags,
       .run = Wait,
       .details =
           "The exit status is the first of the jobs' that is not 0, with 143 for one that was cancelled\n"
           "or out of time. Muster's own errors give 125.",
       .exits_as_job = true}};
}

}  // namespace muster::cli

#include <ctime>

#include "client/cli/jobs/commands.h"
#include "client/session/log_reader.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"

namespace muster::cli {
namespace {

using Reach = LogReader::Reach;

std::vector<Flag> LogFlags() {
  return {{.name = "follow",
           .letter = 'f',
           .help = "Go on until the job ends: wait for its start, and follow its restarts"},
          {.name = "rank", .value = "N,...", .help = "Only these processes"},
          {.name = "replica",
           .value = "NAME,...",
           .help = "Only these replicas, such as worker-1, or all of a role"},
          {.name = "attempt", .value = "N", .help = "This attempt, from 0 (default: the newest)"},
          {.name = "step",
           .value = "N",
           .help = "This step, as `muster show` numbers them (default: 0, the job's command)"},
          {.name = "tail", .letter = 'n', .value = "N", .help = "Start at each process's last N lines"},
          {.name = "since",
           .value = "WHEN",
           .help = "Only output of the last 10m, say, or from a time such as '2026-01-31 14:05'"},
          {.name = "grep", .value = "PATTERN", .help = "Only lines that match, as with grep -E"},
          {.name = "timestamps", .help = "Put the time before each line"},
          {.name = "raw", .help = "The bytes alone, as they were written"}};
}

Result<pb::ReadLogsRequest> ReadRequest(const ParsedFlags& given) {
  pb::ReadLogsRequest request;
  MUSTER_ASSIGN(*request.mutable_job(), ExpectOneJob(given));
  for (const std::string& text : given.List("rank")) {
    const auto rank = ParseInteger(text, 0, INT32_MAX);
    if (!rank.ok()) return rank.error().At("--rank");
    request.add_ranks(static_cast<uint32_t>(*rank));
  }
  for (const std::string& name : given.List("replica")) request.add_replicas(Printable(name));
  if (given.Has("attempt")) {
    MUSTER_ASSIGN(const int64_t attempt, given.Integer("attempt", 0, INT32_MAX));
    request.set_attempt(static_cast<uint32_t>(attempt));
  }
  if (given.Has("step")) {
    MUSTER_ASSIGN(const int64_t step, given.Integer("step", 0, INT32_MAX));
    request.set_step(static_cast<uint32_t>(step));
  }
  if (given.Has("tail")) {
    MUSTER_ASSIGN(const int64_t lines, given.Integer("tail", 0, 1'000'000));
    request.set_tail(static_cast<uint32_t>(lines));
  }
  if (given.Has("since")) {
    MUSTER_ASSIGN(const int64_t since, ParsePast("since", given.Value("since")));
    *request.mutable_since() = ToTimestamp(std::max<int64_t>(since, 0));
  }
  return request;
}

Result<LogPrinter::Options> ReadOptions(const ParsedFlags& given) {
  LogPrinter::Options options{.follow = given.Has("follow"), .timestamps = given.Has("timestamps")};
  if (given.Has("json")) options.form = LogPrinter::Form::kJson;
  if (given.Has("raw")) options.form = LogPrinter::Form::kRaw;
  for (const char* other : {"json", "grep", "timestamps"}) {
    if (given.Has("raw") && given.Has(other)) {
      return Invalid(Format("--raw gives bytes, and --{} needs lines", other), "drop one of the two");
    }
  }
  if (!given.Has("grep")) return options;
  const auto pattern = CompilePattern(given.Value("grep"));
  if (!pattern.ok()) return pattern.error().At("--grep");
  options.pattern = *pattern;
  return options;
}

Result<int> Logs(const ParsedFlags& given) {
  MUSTER_ASSIGN(pb::ReadLogsRequest request, ReadRequest(given));
  MUSTER_ASSIGN(const LogPrinter::Options options, ReadOptions(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::Job job, client::GetJob(client, request.job(), client::Detail::kBrief));
  request.set_job(job.id());
  Reach reach = Reach::kSoFar;
  if (options.follow) {
    reach = request.has_attempt() ? Reach::kToEndOfAttempt : Reach::kToEndOfJob;
    request.set_after_event(job.last_event());
    client.WaitOutAnyOutage();
    if (job.state() == pb::JobState::PENDING) Note(Format("job {}: {}", job.id(), job.message()));
  }
  if (request.attempt() > job.attempt() && job.has_ended_at() && !job.has_array()) {
    return Error{ErrorCode::kNotFound, Format("job {} has no attempt {}", job.id(), request.attempt()),
                 Format("its newest is {}", job.attempt())};
  }
  if (!request.has_attempt() && !job.has_array()) request.set_attempt(job.attempt());
  LogPrinter printer(options);
  JobLogReader reader(client, printer, job, request, reach);
  MUSTER_TRY(reader.Read(client::kNoDeadline));
  printer.Finish();
  // Such a job's log is empty.
  if (const auto now = options.follow ? client::GetJob(client, job.id(), client::Detail::kBrief) : job;
      now.ok() && now->reason() == pb::Reason::LAUNCH_FAILED) {
    Note(Format("job {} failed: {}", job.id(), now->message()));
    return 0;
  }
  if (reader.found_streams()) return 0;
  Note(Format("job {} has no log: {}", job.id(),
              job.spec().alloc() ? "it has no command; --step shows what ran in it" : "it has not started"));
  return 0;
}

}  // namespace

std::vector<Command> LogCommands() {
  return {{.name = "logs",
           .summary = "Print a job's output",
           .usage = {"[OPTIONS] JOB"},
           .flags = LogFlags,
           .run = Logs,
           .details =
               "Each line starts with its replica, as in [worker-1], or [worker-1:3] where a replica has\n"
               "several processes. A progress bar shows its last state."}};
}

}  // namespace muster::cli

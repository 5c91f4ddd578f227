#include <algorithm>

#include "client/cli/jobs/commands.h"
#include "client/render/health_text.h"
#include "client/render/job_text.h"
#include "client/session/log_reader.h"
#include "client/session/rerun.h"
#include "client/session/results.h"
#include "client/session/step_attach.h"
#include "client/session/submit_common.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "jobspec/formats/submission.h"
#include "jobspec/model/spec.h"

namespace muster::cli {
namespace {

std::vector<Flag> SubmitFlags() {
  std::vector<Flag> flags = jobspec::SubmissionFlags();
  flags.push_back({.name = "request-key",
                   .value = "KEY",
                   .help = "If a job was submitted with this key, take that one instead of making another"});
  flags.push_back({.name = "dry-run", .help = "Check the job and print its spec; needs no cluster"});
  return flags;
}

std::vector<Flag> RunFlags() {
  std::vector<Flag> flags = SubmitFlags();
  flags.push_back({.name = "timeout",
                   .value = "DURATION",
                   .help = "Exit with 124 after this long, and leave the job running"});
  flags.push_back(
      {.name = "pty",
       .help = "Give rank 0 this terminal, as for a debugger; `muster logs` has the other ranks"});
  flags.push_back(
      {.name = "pull",
       .help = "At the end, bring its files into this directory; those that you changed meanwhile stay"});
  return flags;
}

Result<jobspec::Submission> ReadJob(const ParsedFlags& given) {
  MUSTER_ASSIGN(const jobspec::Submitter submitter, ThisSubmitter(!given.Has("dry-run")));
  MUSTER_ASSIGN(jobspec::Submission submission, jobspec::ReadSubmission(given, submitter));
  submission.spec.set_pty(given.Has("pty"));
  if (given.Has("pty") && submitter.environment.contains("TERM")) {
    submission.spec.mutable_roles(0)->mutable_env()->insert(
        {"TERM", Printable(submitter.environment.at("TERM"))});
  }
  for (const std::string& warning : submission.warnings) Warn(warning);
  if (!given.Has("dry-run")) return submission;
  given.Has("json") ? PrintJson(submission.spec) : Print(SpecText(submission.spec));
  return submission;
}

Result<pb::Job> SendAndTell(client::Client& client, jobspec::Submission submission,
                            const ParsedFlags& given) {
  MUSTER_ASSIGN(pb::Job job, Send(client, std::move(submission), given.Value("request-key")));
  const std::string times = job.has_array() ? Count(job.array().size(), "element") + " of " : "";
  Note(Format("job {} ({}): {}{}", job.id(), job.name(), times, jobspec::DescribeRequest(job.spec())));
  if (job.state() == pb::JobState::PENDING && !job.spec().pty())
    Note(Format("job {}: {}", job.id(), job.message()));
  return job;
}

Result<int> Submit(const ParsedFlags& given) {
  MUSTER_ASSIGN(jobspec::Submission submission, ReadJob(given));
  if (given.Has("dry-run")) return 0;
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_TRY(Pack(client, submission));
  MUSTER_ASSIGN(const pb::Job job, SendAndTell(client, std::move(submission), given));
  given.Has("json") ? PrintJson(job) : Print(job.id() + "\n");
  return 0;
}

Result<int> Rerun(const ParsedFlags& given) {
  if (given.words.empty())
    return Invalid("no job is named", "write `muster rerun JOB [OPTIONS] [-- COMMAND...]`");
  MUSTER_ASSIGN(client::Client client, Connect());
  ParsedFlags changes = given;
  changes.words.erase(changes.words.begin());
  MUSTER_ASSIGN(jobspec::Submission submission, ReadRerun(client, given.words[0], changes));
  for (const std::string& warning : submission.warnings) Warn(warning);
  if (given.Has("dry-run")) {
    given.Has("json") ? PrintJson(submission.spec) : Print(SpecText(submission.spec));
    return 0;
  }
  MUSTER_TRY(Pack(client, submission));
  MUSTER_ASSIGN(const pb::Job job, SendAndTell(client, std::move(submission), given));
  given.Has("json") ? PrintJson(job) : Print(job.id() + "\n");
  return 0;
}

// Ctrl-C cancels the job until it starts, and is then the job's to hear.
Result<bool> Attach(client::Client& client, pb::Job job, Signals& interrupts) {
  const Status started = AwaitStartOrCancel(client, job, interrupts, false);
  if (!started.ok() && started.error().code == ErrorCode::kInterrupted) return started.error();
  interrupts.Release();
  MUSTER_TRY(AttachToCommand(
      client, job.id(), {.input = STDIN_FILENO, .terminal = isatty(STDIN_FILENO) == 1, .on_page = PassOn}));
  return true;
}

// False at the deadline.
Result<bool> Follow(client::Client& client, const pb::Job& job, Signals& interrupts, int fd,
                    client::Deadline deadline) {
  pb::ReadLogsRequest request;
  request.set_job(job.id());
  request.set_attempt(0);
  request.set_after_event(job.last_event());
  LogPrinter printer({.fd = fd, .follow = true});
  JobLogReader reader(client, printer, job, request, LogReader::Reach::kToEndOfJob);
  client.WaitOutAnyOutage();
  auto ended = reader.Read(deadline);
  client.InterruptOn(-1);
  interrupts.Release();
  if (!ended.ok() && ended.error().code == ErrorCode::kInterrupted) {
    printer.HideLiveLines();
    MUSTER_TRY(Cancel(client, job.id()));
    Note(Format("cancelled job {}; press Ctrl-C again to leave before it has stopped", job.id()));
    ended = reader.Read(deadline);
  }
  printer.Finish();
  return ended;
}

Result<int> Run(const ParsedFlags& given) {
  if (given.Has("pty") && (given.Has("timeout") || given.Has("json")) && !given.Has("dry-run"))
    return Invalid("--pty goes with neither --timeout nor --json", "use --time");
  MUSTER_ASSIGN(const client::Deadline deadline, ReadDeadline(given));
  MUSTER_ASSIGN(jobspec::Submission submission, ReadJob(given));
  if (given.Has("pull") && !submission.spec.array().empty())
    return Invalid("--pull does not go with an array, whose elements may write the same files",
                   "use `muster pull` for each");
  if (given.Has("dry-run")) return 0;
  MUSTER_ASSIGN(client::Client client, Connect());
  const int64_t submitted_micros = WallMicros();
  MUSTER_TRY(Pack(client, submission));
  Signals interrupts{SIGINT};
  client.InterruptOn(interrupts.fd());
  MUSTER_ASSIGN(pb::Job job, SendAndTell(client, std::move(submission), given));
  const auto ended = given.Has("pty") ? Attach(client, job, interrupts)
                                      : Follow(client, job, interrupts,
                                               given.Has("json") ? STDERR_FILENO : STDOUT_FILENO, deadline);
  if (!ended.ok() && ended.error().code == ErrorCode::kNotFound) {
    MUSTER_TRY(client::FillOutcomeFromEvents(client, job));
    Note(OutcomeText(job) + ", and has been removed");
    return job.exit_code();
  }
  MUSTER_TRY(ended);
  if (!*ended) {
    Note(
        Format("timed out; job {0} goes on: `muster logs -f {0}` follows it and `muster cancel {0}` stops it",
               job.id()));
    return kExitTimeout;
  }
  MUSTER_ASSIGN(job, client::GetJob(client, job.id(), client::Detail::kFull));
  // One process's last lines are on the screen already.
  const bool with_output =
      jobspec::CountProcesses(job.spec()) > 1 || job.reason() == pb::Reason::LAUNCH_FAILED;
  if (job.state() == pb::JobState::FAILED) Write(STDERR_FILENO, VerdictText(job.failure(), with_output));
  Note(OutcomeText(job));
  WarnOfFiles(job);
  if (!given.Has("pull")) TellOfFiles(client, job);
  if (given.Has("json")) PrintJson(job);
  if (given.Has("pull")) MUSTER_TRY(PullIntoSubmitDir(client, job, submitted_micros));
  return job.exit_code();
}

}  // namespace

std::vector<Command> SubmitCommands() {
  const std::vector<std::string> usage = {"[OPTIONS] FILE [ARGS]", "[OPTIONS] -- COMMAND..."};
  const std::string files =
      "FILE is a script, which is copied now, or in YAML or JSON a spec or a job of Kubeflow's or Vertex "
      "AI's;\n- reads it from stdin. "
      "The options also work as #MUSTER lines at the top of a script, and as keys of a spec.\n"
      "A script with #SBATCH lines runs as under Slurm. Flags win over the file.\n\n";
  return {
      {.name = "run",
       .summary = "Submit a job, follow its output and exit with its code",
       .usage = usage,
       .flags = RunFlags,
       .run = Run,
       .details = files +
                  "Ctrl-C cancels the job; a lost terminal does not. Muster's own errors give 125.\n\n"
                  "  muster run --nodes 2 --gpus 8 --procs gpu -- python train.py",
       .order = FlagOrder::kBeforeWords,
       .exits_as_job = true},
      {.name = "submit",
       .summary = "Queue a job and print its id",
       .usage = usage,
       .flags = SubmitFlags,
       .run = Submit,
       .details = files + "  muster submit --nodes 2 --gpus 8 --time 4h -- torchrun train.py",
       .order = FlagOrder::kBeforeWords},
      {.name = "rerun",
       .summary = "Submit a job's code, environment and spec again, and print the new id",
       .usage = {"JOB [OPTIONS] [-- COMMAND...]"},
       .flags =
           [] {
             std::vector<Flag> flags = SubmitFlags();
             std::erase_if(flags, [](const Flag& flag) { return flag.name == "format"; });
             return flags;
           },
       .run = Rerun,
       .details = "The options and the command change the job's own. With --sync, it takes today's code.\n\n"
                  "  muster rerun 17 --gpus 2 -- python train.py --lr 0.01"}};
}

}  // namespace muster::cli

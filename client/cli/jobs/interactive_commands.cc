#include <unistd.h>

#include <numeric>

#include "client/cli/jobs/commands.h"
#include "client/render/job_text.h"
#include "client/render/log_printer.h"
#include "client/session/step_attach.h"
#include "client/session/submit_common.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/net/event_loop.h"
#include "jobspec/model/spec.h"
#include "jobspec/model/validation.h"

namespace muster::cli {
namespace {

std::vector<Flag> AllocFlags() {
  std::vector<Flag> flags = jobspec::OptionFlags();
  flags.push_back({.name = "idle-timeout",
                   .value = "DURATION",
                   .help = "End it once nothing has run in it for this long; a bare number is minutes, and 0 "
                           "is never (default: 1h)"});
  flags.push_back({.name = "no-wait", .help = "Print the id at once, without waiting for the start"});
  flags.push_back({.name = "dry-run", .help = "Check the job and print its spec; needs no cluster"});
  return flags;
}

Result<int> Alloc(const ParsedFlags& given) {
  MUSTER_ASSIGN(const jobspec::Submitter submitter, ThisSubmitter(!given.Has("dry-run")));
  MUSTER_ASSIGN(jobspec::Submission submission, jobspec::ReadAllocation(given, submitter));
  const auto idle = given.Has("idle-timeout")
                        ? ParseDuration(given.Value("idle-timeout"), std::chrono::minutes(1))
                        : Millis(std::chrono::seconds(jobspec::kDefaultIdleSeconds));
  if (!idle.ok()) return idle.error().At("--idle-timeout");
  submission.spec.set_idle_timeout_s(
      static_cast<uint32_t>(std::chrono::ceil<std::chrono::seconds>(*idle).count()));
  for (const std::string& warning : submission.warnings) Warn(warning);
  if (given.Has("dry-run")) {
    given.Has("json") ? PrintJson(submission.spec) : Print(SpecText(submission.spec));
    return 0;
  }
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_TRY(Pack(client, submission));
  Signals signals{SIGINT};
  MUSTER_ASSIGN(pb::Job job, Send(client, std::move(submission)));
  Note(Format("job {} ({}): {}", job.id(), job.name(), jobspec::DescribeRequest(job.spec())));
  if (!given.Has("no-wait")) MUSTER_TRY(AwaitStartOrCancel(client, job, signals, false));
  Note(Format("`muster shell {0}` enters it, and `muster cancel {0}` ends it{1}", job.id(),
              *idle > Millis(0) ? Format("; so does being idle for {}", FormatDuration(*idle)) : ""));
  given.Has("json") ? PrintJson(job) : Print(job.id() + "\n");
  return 0;
}

std::vector<Flag> ShellFlags() {
  return {
      ReplicaFlag(),
      {.name = "env",
       .letter = 'e',
       .value = "NAME[=VALUE]",
       .help = "Set a variable, or pass one of yours; may be repeated"},
      {.name = "chdir", .letter = 'D', .value = "DIR", .help = "The working directory (default: the job's)"}};
}

std::vector<Flag> ExecFlags() {
  std::vector<Flag> flags = ShellFlags();
  flags.insert(flags.begin() + 1,
               {.name = "all", .help = "In every replica, with its name before each line"});
  flags.push_back({.name = "pty", .help = "Give it a terminal"});
  flags.push_back(
      {.name = "timeout", .value = "DURATION", .help = "Stop it and exit with 124 after this long"});
  return flags;
}

Status AddEnvironment(const ParsedFlags& given, pb::StepCommand& command) {
  const Environment own = CurrentEnvironment();
  if (command.has_pty() && own.contains("TERM")) (*command.mutable_env())["TERM"] = Printable(own.at("TERM"));
  for (const ParsedFlags::Given& flag : given.given) {
    if (flag.name != "env") continue;
    const size_t equals = flag.value.find('=');
    const std::string name = flag.value.substr(0, equals);
    if (equals == std::string::npos && !own.contains(name)) {
      return Invalid("--env: " + Quoted(name) + " is not set in your environment",
                     "export it, or write NAME=VALUE");
    }
    const std::string value = equals == std::string::npos ? own.at(name) : flag.value.substr(equals + 1);
    MUSTER_TRY(jobspec::CheckVariable(name, value));
    (*command.mutable_env())[name] = value;
  }
  return {};
}

Result<int> Enter(const ParsedFlags& given, bool pty) {
  if (given.Has("all") && (pty || given.Has("replica")))
    return Invalid("--all goes with neither --replica nor --pty", "drop one of the two");
  MUSTER_ASSIGN(const client::Deadline deadline, ReadDeadline(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::Job job, FindRunningJob(client, given.words[0]));
  std::vector<uint32_t> positions(given.Has("all") ? job.replicas_size() : 1);
  MUSTER_ASSIGN(const uint32_t first, ChooseReplica(job, given));
  std::iota(positions.begin(), positions.end(), first);
  pb::StartStepRequest request =
      ExecRequest(job.id(), positions, {given.words.begin() + 1, given.words.end()});
  request.mutable_command()->set_chdir(given.Value("chdir"));
  if (pty) request.mutable_command()->mutable_pty();
  MUSTER_TRY(AddEnvironment(given, *request.mutable_command()));
  MUSTER_TRY(jobspec::ValidateStep(request.step(), request.command()));

  LogPrinter out({.fd = given.Has("json") ? STDERR_FILENO : STDOUT_FILENO});
  LogPrinter err({.fd = STDERR_FILENO});
  const auto with_names = [&](const pb::ReadLogsResponse& page) {
    for (const bool is_error : {false, true}) {
      pb::ReadLogsResponse half = page;
      auto& pieces = *half.mutable_pieces();
      pieces.erase(std::remove_if(pieces.begin(), pieces.end(),
                                  [&](const pb::LogPiece& piece) { return piece.is_error() != is_error; }),
                   pieces.end());
      (is_error ? err : out).Show(half);
    }
    return Status();
  };
  StepIo io{.input = pty ? STDIN_FILENO : StdinUnlessNull(),
            .terminal = pty && isatty(STDIN_FILENO) == 1,
            .on_page = PassOn,
            .deadline = deadline};
  if (given.Has("all") || given.Has("json")) io.on_page = with_names;
  const auto step = RunStep(client, request, io);
  out.Finish();
  err.Finish();
  if (!step.ok() && step.error().code == ErrorCode::kInterrupted) return 128 + SIGPIPE;
  MUSTER_TRY(step);
  for (const std::string& error : StepErrors(*step)) Report({ErrorCode::kFailed, error});
  if (given.Has("json")) PrintJson(*step);
  if (!step->stopping() || net::MonotonicNow() < deadline) return step->exit_code();
  Note("timed out, and the command was stopped");
  return kExitTimeout;
}

Result<int> Exec(const ParsedFlags& given) {
  if (given.words.size() < 2)
    return Invalid(given.words.empty() ? "no job is named" : "there is no command",
                   "write `muster exec JOB -- COMMAND`");
  return Enter(given, given.Has("pty"));
}

Result<int> Shell(const ParsedFlags& given) {
  MUSTER_TRY(ExpectOneJob(given));
  return Enter(given, isatty(STDIN_FILENO) == 1);
}

}  // namespace

std::vector<Command> InteractiveCommands() {
  return {{.name = "alloc",
           .summary = "Reserve resources to work in, and print the job's id",
           .usage = {"[OPTIONS] [SPEC]"},
           .flags = AllocFlags,
           .run = Alloc,
           .details = "It is a job without a command, and lasts without a terminal.\n\n  job=$(muster alloc "
                      "--gpus 1 --time 4h) && muster shell $job"},
          {.name = "exec",
           .summary = "Run a command in a running job",
           .usage = {"[OPTIONS] JOB -- COMMAND..."},
           .flags = ExecFlags,
           .run = Exec,
           .details = "It has the job's GPUs, variables, limits and container, and your input. The exit "
                      "status is its own;\nMuster's errors give 125.",
           .exits_as_job = true},
          {.name = "shell",
           .summary = "Open a shell in a running job",
           .usage = {"[OPTIONS] JOB"},
           .flags = ShellFlags,
           .run = Shell,
           .details = "The shell ends with your terminal. The job goes on, and so does what you start with "
                      "nohup or tmux.",
           .exits_as_job = true}};
}

}  // namespace muster::cli

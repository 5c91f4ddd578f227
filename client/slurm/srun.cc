#include <fcntl.h>
#include <unistd.h>

#include <cstring>

#include "client/requests/jobs.h"
#include "client/session/connect.h"
#include "client/session/step_attach.h"
#include "client/slurm/commands.h"
#include "client/slurm/job_fields.h"
#include "client/slurm/salloc.h"
#include "client/slurm/selection.h"
#include "client/slurm/step_request.h"
#include "client/slurm/task_output.h"
#include "client/slurm/test_only.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/config/flags.h"
#include "jobspec/formats/slurm_values.h"
#include "jobspec/model/array.h"

namespace muster::slurm {
namespace {

void ReportFailures(const pb::Job& job, const pb::Step& step) {
  for (const std::string& error : cli::StepErrors(step)) cli::Report({ErrorCode::kFailed, error});
  for (const pb::Step::Part& part : step.parts()) {
    std::map<std::string, std::vector<uint32_t>> fates;
    for (const pb::Process& process : part.processes()) {
      if (process.exit_code() == 0) continue;
      fates[process.signal() != 0 ? strsignal(static_cast<int>(process.signal()))
                                  : Format("Exited with exit code {}", process.exit_code())]
          .push_back(process.rank());
    }
    for (const auto& [fate, ranks] : fates) {
      cli::Report({ErrorCode::kFailed,
                   Format("{}: task{} {}: {}", job.replicas(static_cast<int>(part.position())).host(),
                          ranks.size() > 1 ? "s" : "", jobspec::FormatIndices(ranks), fate)});
    }
  }
}

Result<TaskOutput::Options> OutputOptionsOf(const SrunContext& context) {
  const jobspec::SlurmOptions& options = context.options;
  MUSTER_ASSIGN(const std::string mode,
                jobspec::ParseOpenMode(context.Setting("open-mode", "SLURM_OPEN_MODE")));
  MUSTER_ASSIGN(const std::string here, CurrentDir());
  return TaskOutput::Options{
      .output = options.Value("output"),
      .error = options.Value("error"),
      .dir = Resolve(here, options.Has("chdir") ? options.Value("chdir") : here),
      .append = mode.empty() ? context.job.attempt() > 0 : mode == "append",
      .label = !context.Setting("label", "SLURM_LABELIO").empty(),
      .unbuffered = !context.Setting("unbuffered", "SLURM_UNBUFFEREDIO").empty() || options.Has("pty")};
}

Result<int> RunTasks(client::Client& client, const pb::Job& job,
                     const Result<std::vector<SrunContext>>& contexts) {
  MUSTER_TRY(contexts);
  const jobspec::SlurmOptions& options = contexts->front().options;
  MUSTER_ASSIGN(const pb::StartStepRequest request, MakeStepRequest(job, *contexts));
  std::vector<TaskOutput::Options> outputs;
  for (const SrunContext& context : *contexts) {
    MUSTER_ASSIGN(outputs.emplace_back(), OutputOptionsOf(context));
  }
  TaskOutput output(job, std::move(outputs));
  const std::string source = Lower(options.Value("input"));
  if (ParseDigits(source))
    return Invalid("--input cannot name one task",
                   "all tasks get the input; for a file of that name, write ./" + source);
  MUSTER_ASSIGN(const Fd file, source.empty() || source == "all" || source == "none"
                                   ? Fd()
                                   : Open(options.Value("input"), O_RDONLY));
  cli::StepIo io{.input = file.valid() || source == "none" ? file.get() : cli::StdinUnlessNull(),
                 .on_page = [&](const auto& page) { return output.Take(page); }};
  io.terminal = options.Has("pty") && isatty(io.input) == 1;
  if (options.Has("pty") && !io.terminal) cli::Warn("--pty needs a terminal, and is without effect");
  io.on_waiting = [&] {
    if (options.Has("quiet") || request.step().shape().overlap()) return;
    cli::Note(Format("job {}: waiting for other steps to end{}", job.id(),
                     options.Has("exact") ? "" : "; --overlap or --exact would share"));
  };
  const auto step = cli::RunStep(client, request, io);
  if (!step.ok() && step.error().code == ErrorCode::kInterrupted) return 128 + SIGPIPE;
  MUSTER_TRY(step);
  ReportFailures(job, *step);
  return step->exit_code();
}

// A Slurm job, or one of `muster alloc`. Empty if it runs in neither.
Result<std::string> OwnJob(client::Client& client) {
  if (!GetEnv("SLURM_JOB_ID").empty() || GetEnv("MUSTER_JOB_ID").empty()) return GetEnv("SLURM_JOB_ID");
  MUSTER_ASSIGN(const pb::Job job, client::GetJob(client, GetEnv("MUSTER_JOB_ID"), client::Detail::kBrief));
  return job.spec().alloc() ? job.id() : "";
}

// The job of --jobid. If that names a component, it adds the --het-group that says the same.
Result<std::string> ReadJobId(client::Client& client, jobspec::SlurmOptions& options) {
  const std::string id = options.Value("jobid");
  MUSTER_ASSIGN(const std::vector<pb::Job> rows, RowsOf(client, id));
  if (rows.size() != 1 || !OffsetOf(rows[0])) return id;
  options.Adopt({"het-group", std::to_string(OffsetOf(rows[0]).value_or(0)), "--jobid",
                 jobspec::SlurmOptions::Source::kCommandLine});
  return WholeJobId(rows[0].id());
}

}  // namespace

Result<int> Srun(const jobspec::SlurmOptions& given, const std::vector<Args>& commands) {
  if (given.Value("mpi") == "list") {
    cli::Print("MPI plugin types are...\n\tnone\n\tpmi2\n\tpmix\n");
    return 0;
  }
  if (commands.back().empty()) return Invalid("there is no command", "write `srun [OPTIONS] COMMAND`");
  const std::string name = BaseName(std::ranges::find_if_not(commands, &Args::empty)->front());
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  Environment environment = CurrentEnvironment();
  MUSTER_ASSIGN(const std::string own, OwnJob(client));
  jobspec::SlurmOptions options = given;
  MUSTER_ASSIGN(const std::string id, options.Has("jobid") ? ReadJobId(client, options) : own);
  if (id.empty()) options.AddSrunEnvironment(environment);
  if (id != own || id.empty())
    std::erase_if(environment, [](const auto& entry) {
      return entry.first.starts_with("SLURM_") && entry.first != "SLURM_MPI_TYPE";
    });
  if (options.Has("test-only")) {
    if (!id.empty())
      return Invalid("--test-only is for a new job, and this would be a step of job " + Printable(id));
    MUSTER_ASSIGN(const jobspec::Submission submission, ReadAllocation(options, name));
    return TestOnly(submission);
  }
  if (!id.empty()) {
    if (id == own) {
      client.ExpectScheduler();
      client.WaitOutAnyOutage();
    }
    MUSTER_ASSIGN(const pb::Job job, id == own ? client::GetJob(client, id, client::Detail::kBrief)
                                               : cli::FindRunningJob(client, id));
    return RunTasks(client, job, MakeContexts(options, commands, job, environment, false));
  }
  cli::Signals signals{SIGINT, SIGTERM, SIGHUP};
  MUSTER_ASSIGN(const pb::Job job, Allocate(client, options, name, signals));
  auto status = RunTasks(client, job, MakeContexts(options, commands, job, environment, true));
  signals.Release();
  MUSTER_TRY(Release(client, job, status.ok() ? *status : 1));
  return status;
}

}  // namespace muster::slurm

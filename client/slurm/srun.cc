#include <fcntl.h>
#include <unistd.h>

#include <cstring>

#include "client/requests/jobs.h"
#include "client/session/connect.h"
#include "client/session/step_attach.h"
#include "client/slurm/commands.h"
#include "client/slurm/salloc.h"
#include "client/slurm/step_request.h"
#include "client/slurm/task_output.h"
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

Result<int> RunTasks(client::Client& client, const SrunContext& context, const Args& words) {
  const jobspec::SlurmOptions& options = context.options;
  MUSTER_ASSIGN(const pb::StartStepRequest request, MakeStepRequest(context, words));
  MUSTER_ASSIGN(const std::string mode,
                jobspec::ParseOpenMode(context.Setting("open-mode", "SLURM_OPEN_MODE")));
  MUSTER_ASSIGN(const std::string here, CurrentDir());
  TaskOutput output(context.job, {.output = options.Value("output"),
                                  .error = options.Value("error"),
                                  .dir = Resolve(here, options.Has("chdir") ? options.Value("chdir") : here),
                                  .append = mode.empty() ? context.job.attempt() > 0 : mode == "append",
                                  .label = !context.Setting("label", "SLURM_LABELIO").empty(),
                                  .unbuffered = options.Has("unbuffered") || options.Has("pty")});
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
    if (!options.Has("quiet"))
      cli::Note(Format("job {}: waiting for other steps to end; --overlap or --exact would share",
                       context.job.id()));
  };
  const auto step = cli::RunStep(client, request, io);
  if (!step.ok() && step.error().code == ErrorCode::kInterrupted) return 128 + SIGPIPE;
  MUSTER_TRY(step);
  ReportFailures(context.job, *step);
  return step->exit_code();
}

// A Slurm job, or one of `muster alloc`. Empty if it runs in neither.
Result<std::string> OwnJob(client::Client& client) {
  if (!GetEnv("SLURM_JOB_ID").empty() || GetEnv("MUSTER_JOB_ID").empty()) return GetEnv("SLURM_JOB_ID");
  MUSTER_ASSIGN(const pb::Job job, client::GetJob(client, GetEnv("MUSTER_JOB_ID"), client::Detail::kBrief));
  return job.spec().alloc() ? job.id() : "";
}

}  // namespace

Result<int> Srun(const jobspec::SlurmOptions& options, const Args& words) {
  if (words.empty()) return Invalid("there is no command", "write `srun [OPTIONS] COMMAND`");
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  Environment environment = CurrentEnvironment();
  MUSTER_ASSIGN(const std::string own, OwnJob(client));
  const std::string id = options.Has("jobid") ? options.Value("jobid") : own;
  if (id != own || id.empty())
    std::erase_if(environment, [](const auto& entry) { return entry.first.starts_with("SLURM_"); });
  if (!id.empty()) {
    if (id == own) {
      client.ExpectScheduler();
      client.WaitOutAnyOutage();
    }
    MUSTER_ASSIGN(const pb::Job job, id == own ? client::GetJob(client, id, client::Detail::kBrief)
                                               : cli::FindRunningJob(client, id));
    return RunTasks(client, {options, job, environment, false}, words);
  }
  cli::Signals signals{SIGINT, SIGTERM, SIGHUP};
  MUSTER_ASSIGN(const pb::Job job, Allocate(client, options, BaseName(words[0]), signals));
  auto status = RunTasks(client, {options, job, environment, true}, words);
  signals.Release();
  MUSTER_TRY(Release(client, job, status.ok() ? *status : 1));
  return status;
}

}  // namespace muster::slurm

#include "client/slurm/salloc.h"

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "client/render/job_text.h"
#include "client/requests/jobs.h"
#include "client/session/connect.h"
#include "client/session/results.h"
#include "client/session/submit_common.h"
#include "client/slurm/commands.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/config/flags.h"
#include "common/net/event_loop.h"
#include "jobspec/model/slurm_variables.h"

namespace muster::slurm {
namespace {

// On this machine, as in Slurm. Ctrl-C is the command's alone.
Result<int> RunHere(Args command, const jobspec::Variables& variables, const std::string& dir,
                    cli::Signals& signals) {
  cli::Signals children{SIGCHLD};
  const pid_t pid = fork();
  if (pid < 0) return SystemError("cannot fork");
  if (pid == 0) {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    std::signal(SIGPIPE, SIG_DFL);
    for (const auto& [name, value] : CurrentEnvironment()) {
      if (name.starts_with("SLURM_")) unsetenv(name.c_str());
    }
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
    if (dir.empty() || chdir(dir.c_str()) == 0) execvp(command[0].c_str(), ToArgv(command).data());
    cli::Report(SystemError("cannot run " + command[0]));
    _exit(1);
  }
  int status = 0;
  std::array<pollfd, 2> watched = {{{children.fd(), POLLIN, 0}, {signals.fd(), POLLIN, 0}}};
  while (waitpid(pid, &status, WNOHANG) == 0) {
    poll(watched.data(), watched.size(), -1);
    children.Take();
    if (const int number = signals.Take(); number == SIGTERM || number == SIGHUP) {
      kill(pid, SIGTERM);
      kill(pid, SIGHUP);
    }
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace

Result<jobspec::Submission> ReadAllocation(const jobspec::SlurmOptions& options,
                                           const std::string& default_name) {
  // For an srun that is killed.
  constexpr uint32_t kIdleSeconds = 60;
  jobspec::SlurmOptions named(options.command());
  MUSTER_TRY(named.Add({"--job-name", default_name}, jobspec::SlurmOptions::Source::kEnvironment));
  named.Append(options);
  MUSTER_ASSIGN(const jobspec::Submitter submitter, cli::ThisSubmitter(true));
  MUSTER_ASSIGN(jobspec::Submission submission, jobspec::ReadSlurmJob(named, {}, submitter));
  if (options.command() == jobspec::SlurmCommand::kSrun) submission.spec.set_idle_timeout_s(kIdleSeconds);
  for (const std::string& warning : submission.warnings) cli::Warn(warning);
  return submission;
}

Result<pb::Job> Allocate(client::Client& client, const jobspec::SlurmOptions& options,
                         const std::string& default_name, cli::Signals& signals) {
  MUSTER_ASSIGN(jobspec::Submission submission, ReadAllocation(options, default_name));
  MUSTER_ASSIGN(const uint32_t patience,
                options.Value("immediate") == "true" ? 1 : options.Count("immediate", INT32_MAX));
  MUSTER_TRY(cli::Pack(client, submission));
  MUSTER_ASSIGN(pb::Job job, cli::Send(client, std::move(submission)));
  // What it has to prepare does not count.
  const bool is_hasty = patience > 0 && job.state() == pb::JobState::PENDING;
  MUSTER_TRY(cli::AwaitStartOrCancel(
      client, job, signals, options.Has("quiet"),
      is_hasty ? net::MonotonicNow() + std::chrono::seconds(patience) : client::kNoDeadline));
  return job;
}

Status Release(client::Client& client, const pb::Job& job, int exit_code) {
  MUSTER_TRY(cli::Cancel(client, job.id(), exit_code));
  std::vector<pb::Job> jobs = {job};
  MUSTER_TRY(client::AwaitJobs(client, jobs, client::Until::kEnded, client::kNoDeadline));
  if (jobs[0].reason() != pb::Reason::NONE && jobs[0].reason() != pb::Reason::EXIT_CODE)
    cli::Report({ErrorCode::kFailed, cli::OutcomeText(jobs[0])});
  if (job.spec().snapshot().empty()) return {};
  MUSTER_ASSIGN(const pb::Job ended, client::GetJob(client, job.id(), client::Detail::kBrief));
  cli::WarnOfFiles(ended);
  cli::TellOfFiles(client, ended);
  return {};
}

Result<int> Salloc(const jobspec::SlurmOptions& options, const std::vector<Args>& commands) {
  const Args& words = commands.back();
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  cli::Signals signals{SIGINT, SIGQUIT, SIGTERM, SIGHUP};
  MUSTER_ASSIGN(pb::Job job,
                Allocate(client, options, words.empty() ? "interactive" : BaseName(words[0]), signals));
  const auto tell = [&](const char* verb) {
    if (!options.Has("quiet")) cli::Note(Format("{} job allocation {}", verb, job.id()));
  };
  tell("Granted");
  if (options.Has("no-shell")) return 0;
  MUSTER_ASSIGN(job, client::GetJob(client, job.id(), client::Detail::kFull));
  const std::string shell = GetEnv("SHELL").empty() ? "/bin/sh" : GetEnv("SHELL");
  auto status =
      RunHere(words.empty() ? Args{shell} : words,
              jobspec::SlurmJobVariables({job.number(), job.spec(), *job.attempts().rbegin(), 0, job.user()}),
              options.Value("chdir"), signals);
  tell("Relinquishing");
  signals.Release();
  MUSTER_TRY(Release(client, job, status.ok() ? *status : 1));
  return status;
}

}  // namespace muster::slurm

#include "client/requests/jobs.h"
#include "client/session/connect.h"
#include "client/session/submit_common.h"
#include "client/slurm/commands.h"
#include "client/slurm/test_only.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/config/flags.h"

namespace muster::slurm {

Result<int> Sbatch(const jobspec::SlurmOptions& options, const std::vector<Args>& commands) {
  MUSTER_ASSIGN(const jobspec::Submitter submitter, cli::ThisSubmitter(!options.Has("test-only")));
  MUSTER_ASSIGN(jobspec::Submission submission, jobspec::ReadSlurmJob(options, commands.back(), submitter));
  const jobspec::SlurmOptions all = submission.slurm_options.value();
  for (const std::string& warning : submission.warnings) cli::Warn(warning);
  if (all.Has("test-only")) return TestOnly(submission);
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  MUSTER_TRY(cli::Pack(client, submission));
  std::vector<pb::Job> jobs(1);
  MUSTER_ASSIGN(jobs[0], cli::Send(client, std::move(submission)));
  if (!all.Has("quiet") || all.Has("parsable"))
    cli::Print(Format("{}{}\n", all.Has("parsable") ? "" : "Submitted batch job ", jobs[0].id()));
  if (!all.Has("wait")) return 0;
  client.WaitOutAnyOutage();
  MUSTER_TRY(client::AwaitJobs(client, jobs, client::Until::kEnded, client::kNoDeadline));
  if (jobs[0].state() == pb::JobState::SUCCEEDED) return 0;
  if (jobs[0].reason() == pb::Reason::LAUNCH_FAILED) cli::Report({ErrorCode::kFailed, jobs[0].message()});
  return jobs[0].reason() == pb::Reason::EXIT_CODE ? jobs[0].exit_code() : 1;
}

}  // namespace muster::slurm

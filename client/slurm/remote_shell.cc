#include "client/requests/jobs.h"
#include "client/session/connect.h"
#include "client/session/step_attach.h"
#include "client/slurm/commands.h"
#include "client/slurm/step_request.h"
#include "client/term/terminal.h"
#include "common/base/text.h"
#include "common/config/flags.h"
#include "jobspec/model/inheritance.h"
#include "jobspec/model/runtimes.h"

namespace muster::slurm {
namespace {

// Open MPI names its files after the host, which replicas may share.
constexpr const char* kWrapper = R"sh(own=$(mktemp -d /dev/shm/muster-mpi-XXXXXX) || exit
trap 'rm -rf "$own"' EXIT
trap 'exit 143' TERM
export OMPI_MCA_btl_vader_backing_directory=$own OMPI_MCA_btl_sm_backing_directory=$own \
  OMPI_MCA_orte_tmpdir_base=$own PRTE_MCA_prte_tmpdir_base=$own
exec 3>&2 2>/dev/null # Or it would say "Terminated" when mpirun is done with it.
(exec /bin/sh -c "$1" 2>&3 3>&-))sh";

}  // namespace

Result<int> RemoteShell(const Args& args) {
  if (args.size() < 2 || GetEnv("MUSTER_JOB_ID").empty())
    return Invalid("mpirun calls this within a job, with a host and a command");
  MUSTER_ASSIGN(client::Client client, cli::Connect());
  client.ExpectScheduler();
  client.WaitOutAnyOutage();
  MUSTER_ASSIGN(const pb::Job job, client::GetJob(client, GetEnv("MUSTER_JOB_ID"), client::Detail::kBrief));
  const auto listed = args[0].starts_with(jobspec::kMpiHostPrefix)
                          ? ParseDigits(args[0].substr(jobspec::kMpiHostPrefix.size()))
                          : std::nullopt;
  MUSTER_ASSIGN(const uint32_t position, listed ? static_cast<uint32_t>(*listed) : FindHost(job, args[0]));
  pb::StartStepRequest request = cli::ExecRequest(
      job.id(), {position}, {"/bin/sh", "-c", kWrapper, "mpi", Join(std::span(args).subspan(1), " ")});
  request.mutable_step()->set_name("mpi");
  request.mutable_step()->set_attended(false);
  SetOrigin(job, request);
  // Unlike Open MPI's, MPICH's ranks get all of the launcher's variables.
  if (args[1].find("hydra_pmi_proxy") != std::string::npos) {
    pb::Payload own;
    for (const auto& [name, value] : CurrentEnvironment()) {
      if (IsUtf8(name) && IsUtf8(value)) (*own.mutable_environment())[name] = value;
    }
    jobspec::DropUninheritable(own);
    // Each replica puts its own directory in the place of this one's.
    (*own.mutable_environment())["PATH"] = GetEnv("PATH");
    *request.mutable_command()->mutable_env() = own.environment();
  }
  MUSTER_ASSIGN(const pb::Step step,
                cli::RunStep(client, request, {.input = cli::StdinUnlessNull(), .on_page = cli::PassOn}));
  for (const std::string& error : cli::StepErrors(step)) cli::Report({ErrorCode::kFailed, error});
  return step.exit_code();
}

}  // namespace muster::slurm

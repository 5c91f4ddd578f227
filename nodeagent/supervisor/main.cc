#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "common/base/format.h"
#include "common/base/version.h"
#include "nodeagent/contract/fork_server.h"
#include "nodeagent/contract/jobs_unit.h"
#include "nodeagent/contract/port_claim.h"
#include "nodeagent/supervisor/relay.h"
#include "nodeagent/supervisor/sftp_server.h"
#include "nodeagent/supervisor/supervisor.h"

namespace muster::supervisor {
namespace {

Status Run(const std::string& argument) {
  if (argument == "--version") return WriteAll(STDOUT_FILENO, Format("muster-supervisor {}\n", kVersion));
  if (!argument.starts_with('/')) return Invalid("muster-agent starts this program, once for each replica");
  // Blocked, not ignored: jobs then start with the usual handling of each.
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGPIPE, SIGXFSZ}) sigaddset(&signals, number);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  Fd signal_fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  // Orphans come to this process instead of init, so none can slip away.
  if (!signal_fd.valid() || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) {
    return SystemError("cannot watch over processes");
  }

  const ReplicaDir dir(argument);
  MUSTER_ASSIGN(pb::SupervisorPlan plan, dir.ReadPlan());

  std::vector<Fd> ports;
  for (int fd = kControlFd; fd <= kControlFd + plan.ports_size(); ++fd) {
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    if (fd != kControlFd) ports.emplace_back(fd);
  }
  Surroundings kept{dir, ControlSocket(Fd(kControlFd)), std::move(signal_fd)};
  std::optional<Supervisor> supervisor;
  while (auto next = supervisor.emplace(kept, std::move(plan)).Run()) {
    plan = std::move(*next);
    // The agent has let go of its claims just now.
    ports.clear();
    for (const uint32_t port : plan.ports()) ports.push_back(ClaimPort(static_cast<uint16_t>(port)));
  }
  // Destructors would only copy pages that it shares with the fork server.
  _exit(0);
}

}  // namespace
}  // namespace muster::supervisor

int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == muster::supervisor::kHoldFlag) return muster::supervisor::HoldJobsUnit();
  const bool relays = argc == 4 && argv[1] == muster::supervisor::kRelayFlag;
  const bool serves_files = argc == 4 && argv[1] == muster::supervisor::kSftpFlag;
  std::string argument = argc == 2 ? argv[1] : "";
  if (argc == 3 && argv[1] == muster::supervisor::kForkServerFlag) {
    argument = muster::supervisor::RunForkServer({argv[1], argv[2] + std::strlen(argv[2])});
    if (argument.empty()) return 0;
  }
  const muster::Status status = relays         ? muster::supervisor::Relay(argv[2], argv[3])
                                : serves_files ? muster::supervisor::ServeSftp(argv[2], argv[3])
                                               : muster::supervisor::Run(argument);
  if (status.ok()) return 0;
  (void)muster::WriteAll(STDERR_FILENO, (relays ? "" : "muster-supervisor: ") + status.error().Line() + "\n");
  return status.error().code == muster::ErrorCode::kInvalid ? 2 : 1;
}

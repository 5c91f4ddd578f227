#include "nodeagent/supervisor/stage_link.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "common/base/format.h"
#include "nodeagent/contract/exec_environment.h"
#include "nodeagent/contract/replica_dir.h"

namespace muster::supervisor {

Status StageLink::Start(SpawnTarget target, const pb::StagePlan& plan, int original) {
  target.oom_score = StagerOomScore(plan.plan().prepare());
  // Opened here, as the user may have no way to where it is installed.
  MUSTER_ASSIGN(const Fd program, Open(plan.plan().programs_dir() + "/muster-agent", O_PATH));
  std::array<int, 2> ends{};
  const Fd plan_file(memfd_create("plan", MFD_CLOEXEC));
  if (!plan_file.valid() || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return SystemError("cannot start a stager");
  }
  socket_ = Fd(ends[0]);
  const Fd far_end(ends[1]);
  MUSTER_TRY(WriteAt(plan_file.get(), 0, plan.SerializeAsString()));
  MUSTER_ASSIGN(pid_, Fork(target, [&]() -> Status {
                  std::vector<std::string> args = {"muster-agent", std::string(kStageFlag),
                                                   plan.replica_dir()};
                  std::vector<std::string> environment = {Format("{}={}", kDirVariable, plan.replica_dir())};
                  // The supervisor's own are below those that it has just opened. Its stderr is the agent's
                  // log.
                  const Fd covered(fcntl(original, F_DUPFD_CLOEXEC, kStageOriginalFd + 1));
                  if (dup2(far_end.get(), kStageSocketFd) >= 0 && dup2(plan_file.get(), kStagePlanFd) >= 0 &&
                      dup2(covered.valid() ? covered.get() : STDOUT_FILENO, kStageOriginalFd) >= 0 &&
                      dup2(STDOUT_FILENO, STDERR_FILENO) >= 0) {
                    fexecve(program.get(), ToArgv(args).data(), ToArgv(environment).data());
                  }
                  return SystemError("cannot start muster-agent as the job's user");
                }));
  return {};
}

void StageLink::Order(const pb::StageOrder& order) const {
  const std::string packet = order.SerializeAsString();
  send(socket_.get(), packet.data(), packet.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

std::vector<pb::StageReport> StageLink::TakeReports() {
  constexpr size_t kMaxAtOnce = 64;
  std::vector<pb::StageReport> reports;
  while (socket_.valid() && reports.size() < kMaxAtOnce) {
    const ssize_t size = recv(socket_.get(), nullptr, 0, MSG_DONTWAIT | MSG_PEEK | MSG_TRUNC);
    if (size < 0 && errno == EAGAIN) break;
    std::string packet(std::max<ssize_t>(size, 0), '\0');
    if (size <= 0 || recv(socket_.get(), packet.data(), packet.size(), MSG_DONTWAIT) != size ||
        !reports.emplace_back().ParseFromString(packet)) {
      socket_.Close();
    }
  }
  return reports;
}

}  // namespace muster::supervisor

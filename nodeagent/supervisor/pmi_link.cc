#include "nodeagent/supervisor/pmi_link.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <memory>

#include "filetree/saves/job_dirs.h"
#include "nodeagent/contract/exec_environment.h"
#include "nodeagent/contract/pmi_contract.h"

namespace muster::supervisor {
namespace {

// Sets `port` to the one that the kernel has chosen.
Result<Fd> ListenAt(const std::string& address, uint32_t& port) {
  const addrinfo wanted{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(address.c_str(), "0", &wanted, &found) != 0)
    return Invalid(Quoted(address) + " is not an address");
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  Fd fd(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  // IPv4's address has its port at the same place.
  sockaddr_in6 own{};
  socklen_t size = sizeof(own);
  if (bind(fd.get(), found->ai_addr, found->ai_addrlen) != 0 || listen(fd.get(), SOMAXCONN) != 0 ||
      getsockname(fd.get(), reinterpret_cast<sockaddr*>(&own), &size) != 0)
    return SystemError("cannot listen for MPI's ranks at " + address);
  port = ntohs(own.sin6_port);
  return fd;
}

}  // namespace

Status PmiLink::Open(const StepContext& context, const pb::Start& start, bool in_container,
                     const std::string& mark) {
  context_ = &context;
  mark_ = mark;
  node_ = start.env().contains("MUSTER_NODE") ? start.env().at("MUSTER_NODE") : "";
  *plan_.mutable_id() = context.plan.prepare().id();
  plan_.set_step(start.step());
  *plan_.mutable_pmi() = start.command().pmi();
  *plan_.mutable_peers() = start.peers();
  plan_.set_in_container(in_container);
  plan_.set_temp_dir(context.dir.UserDir() + "/.");
  MUSTER_ASSIGN(ranks_, ListenAt("127.0.0.1", ranks_port_));
  MUSTER_ASSIGN(peers_,
                start.peers().gathers() ? ListenAt(start.peers().first_address(), peers_port_) : Fd());
  return {};
}

void PmiLink::AddVariables(uint32_t rank, Environment& environment) const {
  if (plan_.pmi().pmi1()) {
    // Unlike PMI_FD, a port also reaches a program that a wrapper has started without its descriptors.
    environment["PMI_PORT"] = Format("127.0.0.1:{}", ranks_port_);
    environment["PMI_ID"] = std::to_string(rank);
  }
  if (!plan_.pmi().pmix()) return;
  for (const char* version : {"2", "21", "3", "4", "41"})
    environment[Format("PMIX_SERVER_URI{}", version)] =
        Format("{}.0;tcp4://127.0.0.1:{}", kPmixServerName, ranks_port_);
  environment["PMIX_NAMESPACE"] = PmixNamespace(plan_.pmi());
  environment["PMIX_RANK"] = std::to_string(rank);
  environment["PMIX_HOSTNAME"] = PmixHost(node_, plan_.id().position(), plan_.peers());
  // All goes through the socket, as the ranks may not see the server's files.
  environment["PMIX_GDS_MODULE"] = "hash";
  environment["PMIX_SECURITY_MODE"] = "native";
  environment["PMIX_BFROP_BUFFER_TYPE"] = "PMIX_BFROP_BUFFER_NON_DESC";
  // Open MPI refuses to be told both which interfaces to use and which not to.
  for (const auto& [name, value] : plan_.peers().mpi_env()) {
    const std::string opposite = ReplaceAll(name, "_if_include", "_if_exclude");
    if (!environment.contains(opposite)) environment.try_emplace(name, value);
  }
  if (!plan_.peers().some_share_a_host() || plan_.in_container()) return;
  // It names its files in /dev/shm after the host.
  for (const char* user : {"btl_vader", "btl_sm", "osc_sm", "osc_rdma"})
    environment.try_emplace(Format("OMPI_MCA_{}_backing_directory", user),
                            TempDirOf(context_->plan.seen_user_dir()));
}

void PmiLink::Watch(std::vector<pollfd>& watched) const {
  for (const Fd* fd : {&ranks_, &peers_, &errors_}) {
    if (fd->valid()) watched.push_back({fd->get(), POLLIN, 0});
  }
}

Status PmiLink::OnPoll(std::span<const pollfd> watched) {
  const auto is_ready = [&](const Fd& fd) {
    const auto entry = fd.valid() ? std::ranges::find(watched, fd.get(), &pollfd::fd) : watched.end();
    return entry != watched.end() && entry->revents != 0;
  };
  if (is_ready(ranks_) || is_ready(peers_)) return StartServer();
  if (!is_ready(errors_)) return {};
  std::array<char, 1024> line{};
  const ssize_t size = read(errors_.get(), line.data(), line.size());
  if (size < 0 && errno == EAGAIN) return {};
  errors_.Close();
  return Error{ErrorCode::kFailed, size > 0 ? std::string(line.data(), size)
                                            : "the process that connects its MPI ranks has died"};
}

Status PmiLink::OnLastExit() const {
  if (!unfinished_.valid() || lseek(unfinished_.get(), 0, SEEK_END) <= 0) return {};
  return Error{ErrorCode::kFailed, kPmiLostRank};
}

Status PmiLink::StartServer() {
  const Fd ranks = std::move(ranks_);
  const Fd peers = std::move(peers_);
  // Opened here, as the user may have no way to where it is installed.
  MUSTER_ASSIGN(const Fd program, muster::Open(context_->plan.programs_dir() + "/muster-agent", O_PATH));
  MUSTER_ASSIGN(Pipe errors, MakePipe());
  const Fd plan_file(memfd_create("plan", MFD_CLOEXEC));
  MUSTER_TRY(WriteAt(plan_file.get(), 0, plan_.SerializeAsString()));
  unfinished_ = Fd(memfd_create("unfinished", MFD_CLOEXEC));
  if (!unfinished_.valid()) return SystemError("cannot make a file for MPI's ranks");
  std::vector<std::string> args = {"muster-agent", std::string(kPmiFlag)};
  std::vector<std::string> environment = {mark_};
  for (const auto& [name, value] : context_->plan.node_env())
    environment.push_back(Format("{}={}", name, value));
  const auto become_server = [&]() -> Status {
    const std::array<std::pair<int, int>, 5> wanted = {
        {{plan_file.get(), kPmiPlanFd},
         {errors.write.get(), kPmiErrorFd},
         {ranks.get(), kPmiRanksFd},
         {peers.valid() ? peers.get() : STDOUT_FILENO, kPmiPeersFd},
         {unfinished_.get(), kPmiUnfinishedFd}}};
    // First out of the way, as one of them may have a number that another is to get.
    const int binary = fcntl(program.get(), F_DUPFD_CLOEXEC, kPmiUnfinishedFd + 1);
    std::vector<int> moved;
    moved.reserve(wanted.size());
    for (const auto& [from, to] : wanted) moved.push_back(fcntl(from, F_DUPFD_CLOEXEC, kPmiUnfinishedFd + 1));
    for (size_t i = 0; i < wanted.size(); ++i) dup2(moved[i], wanted[i].second);
    // The supervisor's stderr is the agent's log.
    dup2(STDOUT_FILENO, STDERR_FILENO);
    fexecve(binary, ToArgv(args).data(), ToArgv(environment).data());
    return SystemError("cannot start muster-agent as the job's user");
  };
  MUSTER_TRY(Fork({.cgroup = &context_->cgroups.job,
                   .rights = context_->job_user.rights(),
                   .oom_score = OomScore(context_->plan.prepare())},
                  become_server));
  errors_ = std::move(errors.read);
  fcntl(errors_.get(), F_SETFL, O_NONBLOCK);
  return {};
}

}  // namespace muster::supervisor

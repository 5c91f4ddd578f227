#include "nodeagent/pmi/pmi_server.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "apiclient/client.h"
#include "common/os/process.h"
#include "filetree/saves/job_dirs.h"
#include "nodeagent/contract/pmi_contract.h"
#include "nodeagent/pmi/pmi1.h"
#include "nodeagent/pmi/pmix_host.h"

namespace muster::pmi {
namespace {

using namespace std::chrono_literals;

// Asks the kernel who owns the other end of a connection on loopback. Empty if that end is gone.
Result<std::optional<uid_t>> OwnerOfPeer(int connection) {
  sockaddr_in own{};
  sockaddr_in peer{};
  socklen_t size = sizeof(own);
  if (getsockname(connection, reinterpret_cast<sockaddr*>(&own), &size) != 0 ||
      getpeername(connection, reinterpret_cast<sockaddr*>(&peer), &size) != 0)
    return std::optional<uid_t>();
  struct {
    nlmsghdr head;
    inet_diag_req_v2 body;
  } request{{.nlmsg_len = sizeof(request), .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST},
            {.sdiag_family = AF_INET,
             .sdiag_protocol = IPPROTO_TCP,
             .idiag_states = UINT32_MAX,
             .id = {peer.sin_port,
                    own.sin_port,
                    {peer.sin_addr.s_addr},
                    {own.sin_addr.s_addr},
                    0,
                    {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
  struct {
    nlmsghdr head;
    inet_diag_msg body;
  } answer{};
  const Fd kernel(socket(AF_NETLINK, SOCK_DGRAM, NETLINK_SOCK_DIAG));
  if (send(kernel.get(), &request, sizeof(request), 0) < 0 ||
      recv(kernel.get(), &answer, sizeof(answer), 0) < 0)
    return SystemError("cannot tell whose process has connected as an MPI rank");
  const bool is_open =
      answer.head.nlmsg_type == SOCK_DIAG_BY_FAMILY && answer.body.idiag_state == TCP_ESTABLISHED;
  return is_open ? std::optional(answer.body.idiag_uid) : std::nullopt;
}

void Forward(int from, int to) {
  std::array<char, size_t{64} << 10> buffer;
  for (ssize_t size = 0; (size = read(from, buffer.data(), buffer.size())) > 0;) {
    if (!WriteAll(to, {buffer.data(), static_cast<size_t>(size)}).ok()) break;
  }
  shutdown(to, SHUT_RDWR);
}

// Never destroyed, as its threads run until the process is killed.
class Server {
 public:
  Server(pb::PmiPlan plan, client::Client client)
      : plan_(std::move(plan)), client_(std::move(client)), gatherer_(plan_.pmi().key()) {}

  // Returns only with an error.
  Status Run() {
    pb::GetJobRequest request;
    request.set_job(std::to_string(plan_.id().job()));
    request.set_brief(true);
    MUSTER_ASSIGN(const pb::Job job, client_.Call<pb::Job>("GetJob", request));
    MUSTER_ASSIGN(const pb::Step step, ReadStep());
    const auto own = std::ranges::find(step.parts(), plan_.id().position(), &pb::Step::Part::position);
    if (job.attempt() != plan_.id().attempt() || own == step.parts().end())
      return Invalid("its attempt has ended");
    for (const pb::Step::Part& part : step.parts())
      hosts_.push_back(supervisor::PmixHost(job.replicas(static_cast<int>(part.position())).node(),
                                            part.position(), plan_.peers()));
    ranks_ = std::make_unique<Ranks>(step, static_cast<int>(own - step.parts().begin()));
    pmi1_ = std::make_unique<Pmi1>(*ranks_, gatherer_,
                                   Format("muster_{}_{}_{}", job.number(), job.attempt(), step.number()));
    if (plan_.peers().gathers()) gatherer_.Lead(supervisor::kPmiPeersFd);
    std::thread(&Server::AcceptRanks, this).detach();
    return Watch(step);
  }

 private:
  Result<pb::Step> ReadStep() {
    pb::ReadLogsRequest request;
    request.set_job(std::to_string(plan_.id().job()));
    request.set_attempt(plan_.id().attempt());
    request.set_step(plan_.step());
    request.add_ranks(0);
    request.set_tail(0);
    MUSTER_ASSIGN(pb::ReadLogsResponse response, client_.Call<pb::ReadLogsResponse>("ReadLogs", request));
    return std::move(*response.mutable_step());
  }

  // Connects to the first replica once that listens. While ranks wait in MPI_Init, looks for a task that has
  // ended without coming there.
  Status Watch(pb::Step step) {
    bool must_follow = ranks_->own() != 0;
    bool has_seen_an_end = false;
    for (Millis pause = 10ms;; pause = std::min<Millis>(2 * pause, 1s)) {
      const bool is_starting = ranks_->IsStarting();
      if (is_starting) {
        MUSTER_ASSIGN(step, ReadStep());
      }
      // It may have met the others and ended just now, before their answer has come here.
      const auto ended = is_starting ? FirstEnded(step) : std::nullopt;
      if (std::exchange(has_seen_an_end, ended && pause == 1s) && ended)
        return Invalid(Format("task {} has ended before MPI_Init, where the others wait for it", *ended));
      if (must_follow && is_starting && !ended && step.parts(0).pmi_port() != 0) {
        auto connection = ConnectTo(plan_.peers().first_address(), step.parts(0).pmi_port());
        // A refusal may mean that its tasks have ended, of which the scheduler is yet to tell.
        if (!connection.ok() && (errno != ECONNREFUSED || ++refusals_ == kMostRefusals))
          return connection.error();
        must_follow = !connection.ok();
        if (connection.ok()) gatherer_.Follow(std::move(*connection));
      }
      std::this_thread::sleep_for(pause);
    }
  }

  static std::optional<uint32_t> FirstEnded(const pb::Step& step) {
    for (const pb::Step::Part& part : step.parts()) {
      const auto ended = std::ranges::find_if(part.processes(), &pb::Process::has_exit_code);
      if (ended != part.processes().end()) return ended->rank();
    }
    return std::nullopt;
  }

  void AcceptRanks() {
    for (int fd = 0;
         (fd = accept(supervisor::kPmiRanksFd, nullptr, nullptr)) >= 0 || errno == ECONNABORTED;) {
      Fd connection(fd);
      const auto owner = OwnerOfPeer(fd);
      if (!owner.ok()) return FailStep(owner.error().Line());
      if (*owner != getuid()) continue;
      std::thread([this, kept = std::move(connection)] {
        ranks_->OnOpened();
        if (const Status served = Serve(kept.get()); !served.ok()) FailStep(served.error().Line());
        ranks_->OnClosed();
      }).detach();
    }
    FailStep(SystemError("cannot take the connections of MPI's ranks").Line());
  }

  Status Serve(int connection) {
    const int on = 1;
    setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    std::array<char, 4> start{};
    if (recv(connection, start.data(), start.size(), MSG_PEEK | MSG_WAITALL) != std::ssize(start)) return {};
    if (std::string_view(start.data(), start.size()) == "cmd=") {
      pmi1_->Serve(connection);
      return {};
    }
    // The library listens on a port of its own, which the ranks could not be told before it was loaded.
    std::call_once(pmix_started_, [&] { pmix_port_ = StartPmix(plan_, hosts_, *ranks_, gatherer_); });
    MUSTER_TRY(pmix_port_);
    MUSTER_ASSIGN(const Fd library, ConnectTo("127.0.0.1", *pmix_port_));
    const std::jthread answers(Forward, library.get(), connection);
    Forward(connection, library.get());
    return {};
  }

  static constexpr int kMostRefusals = 12;

  const pb::PmiPlan plan_;
  client::Client client_;
  Gatherer gatherer_;
  std::vector<std::string> hosts_;
  std::unique_ptr<Ranks> ranks_;
  std::unique_ptr<Pmi1> pmi1_;
  std::once_flag pmix_started_;
  Result<uint32_t> pmix_port_ = 0;
  int refusals_ = 0;
};

}  // namespace

int ServerMain() {
  pb::PmiPlan plan;
  auto endpoint = client::RemoteEndpoint(GetEnv("MUSTER_JOB_SCHEDULER"), GetEnv("MUSTER_JOB_TOKEN"));
  if (!plan.ParseFromFileDescriptor(supervisor::kPmiPlanFd) || !endpoint.ok()) return 2;
  endpoint->address_file = SchedulerFile(GetEnv("MUSTER_REPLICA_DIR"));
  ReportToSupervisor();
  std::signal(SIGPIPE, SIG_IGN);
  // The first replica has a connection for each of the others.
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  client::Client client(*endpoint);
  client.ExpectScheduler();
  client.WaitOutAnyOutage();
  static auto& server = *new Server(std::move(plan), std::move(client));
  FailStep(server.Run().error().Line());
  while (true) pause();
}

}  // namespace muster::pmi

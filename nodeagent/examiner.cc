#include "nodeagent/examiner.h"

#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <cstring>

#include "common/format.h"
#include "common/process.h"
#include "common/text.h"
#include "common/timestamps.h"
#include "nodeagent/self_check.h"

namespace muster::agent {
namespace {

// Each may be stuck for good on a dead file server.
constexpr int kMaxExamsUnderWay = 8;
constexpr Millis kPortsStayOpen = std::chrono::seconds(30);
constexpr Millis kReachTimeout = std::chrono::seconds(3);

// Calls bind or connect on a new socket that does not block.
Result<Fd> TcpSocket(int (*call)(int, const sockaddr*, socklen_t), const std::string& address,
                     uint32_t port) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(address.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) {
    return Invalid(Quoted(address) + " is no address");
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  Fd fd(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (fd.valid() && (call(fd.get(), found->ai_addr, found->ai_addrlen) == 0 || errno == EINPROGRESS))
    return fd;
  return Error{ErrorCode::kFailed, Lower(std::strerror(errno))};
}

Status AwaitConnection(const Result<Fd>& attempt, Millis deadline) {
  MUSTER_TRY(attempt);
  pollfd watched{attempt->get(), POLLOUT, 0};
  const auto left = static_cast<int>(std::max(deadline - net::MonotonicNow(), Millis(0)).count());
  if (TEMP_FAILURE_RETRY(poll(&watched, 1, left)) <= 0) return Error{ErrorCode::kFailed, "no answer"};
  int failure = 0;
  socklen_t size = sizeof(failure);
  getsockopt(attempt->get(), SOL_SOCKET, SO_ERROR, &failure, &size);
  return failure == 0 ? Status() : Error{ErrorCode::kFailed, Lower(std::strerror(failure))};
}

void ReachTargets(const pb::Exam& exam, pb::ExamResult& result) {
  std::vector<Result<Fd>> attempts;
  for (const pb::Exam::Target& target : exam.targets()) {
    attempts.push_back(TcpSocket(connect, target.address(), target.port()));
  }
  const Millis deadline = net::MonotonicNow() + kReachTimeout;
  for (int i = 0; i < exam.targets_size(); ++i) {
    const Status reached = AwaitConnection(attempts[i], deadline);
    if (reached.ok()) continue;
    pb::Exam::Target& target = *result.add_unreachable() = exam.targets(i);
    target.set_error(reached.error().message);
  }
}

}  // namespace

Examiner::Examiner(net::EventLoop& loop, const Config& config, std::string driver,
                   std::function<void(pb::ExamResult)> send)
    : loop_(loop), config_(config), driver_(std::move(driver)), send_(std::move(send)), closing_(loop) {}

void Examiner::Examine(const pb::Exam& exam) {
  pb::ExamResult result;
  result.set_serial(exam.serial());
  result.set_received_micros(WallMicros());
  result.set_driver(driver_);
  const Status opened = exam.targets().empty() ? OpenPorts(exam.address()) : Status();
  if (!opened.ok()) result.set_error("it cannot open a port for jobs: " + opened.error().Line());
  if (under_way_ == kMaxExamsUnderWay) result.set_error("its earlier examinations hang");
  if (!result.error().empty()) return send_(std::move(result));
  for (const OpenPort& open : open_) result.add_open_ports(open.port.number);
  ++under_way_;
  std::thread([this, exam, result]() mutable {
    exam.targets().empty() ? CheckSelf(config_, exam, result) : ReachTargets(exam, result);
    loop_.Post([this, result]() mutable {
      --under_way_;
      result.set_busy_micros(WallMicros() - result.received_micros());
      send_(std::move(result));
    });
  }).detach();
}

// One port as for a rendezvous, and one that the kernel chooses, as for Gloo and NCCL. The kernel completes
// handshakes by itself, so nothing is ever accepted.
Status Examiner::OpenPorts(const std::string& address) {
  closing_.Start(kPortsStayOpen, [this] { open_.clear(); });
  if (!open_.empty()) return {};
  std::vector<OpenPort> ports(2);
  MUSTER_ASSIGN(ports[0].port, Ports(config_.ports, RandomSeed() >> 1).Reserve());
  for (OpenPort& open : ports) {
    MUSTER_ASSIGN(open.listener, TcpSocket(bind, address, open.port.number));
    // The port lies at the same offset in both families.
    sockaddr_in6 bound{};
    socklen_t size = sizeof(bound);
    if (listen(open.listener.get(), SOMAXCONN) != 0 ||
        getsockname(open.listener.get(), reinterpret_cast<sockaddr*>(&bound), &size) != 0) {
      return SystemError("cannot listen");
    }
    open.port.number = ntohs(bound.sin6_port);
  }
  open_ = std::move(ports);
  return {};
}

}  // namespace muster::agent

#include "nodeagent/doctor/doctor_probe.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <thread>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/os/process.h"
#include "nodeagent/doctor/self_check.h"
#include "nodeagent/launch/link_probe.h"

namespace muster::agent {
namespace {

// Each may be stuck for good on a dead file server.
constexpr int kMaxExamsUnderWay = 8;
constexpr Millis kPortsStayOpen = std::chrono::seconds(30);
constexpr Millis kReachTimeout = std::chrono::seconds(3);

void ReachTargets(const pb::ProbeOrder& exam, pb::ProbeResult& result) {
  std::vector<Result<Fd>> attempts;
  for (const pb::ProbeOrder::Target& target : exam.targets()) {
    attempts.push_back(TcpSocket(connect, target.address(), target.port()));
  }
  const Millis deadline = net::MonotonicNow() + kReachTimeout;
  for (int i = 0; i < exam.targets_size(); ++i) {
    const Status reached = AwaitConnection(attempts[i], deadline);
    if (reached.ok()) continue;
    pb::ProbeOrder::Target& target = *result.add_unreachable() = exam.targets(i);
    target.set_error(reached.error().message);
  }
}

}  // namespace

DoctorProbe::DoctorProbe(net::EventLoop& loop, const Config& config,
                         std::function<void(pb::ProbeResult)> send)
    : loop_(loop), config_(config), send_(std::move(send)), closing_(loop) {}

void DoctorProbe::Examine(const pb::ProbeOrder& exam, const NodeResources& resources) {
  pb::ProbeResult result;
  result.set_serial(exam.serial());
  result.set_received_micros(WallMicros());

  const Status opened = exam.targets().empty() ? OpenPorts(exam.address()) : Status();
  if (!opened.ok()) result.set_error("it cannot open a port for jobs: " + opened.error().Line());
  if (under_way_ == kMaxExamsUnderWay) result.set_error("its earlier examinations hang");
  if (!result.error().empty()) return send_(std::move(result));
  for (const OpenPort& open : open_) result.add_open_ports(open.port.number);
  ++under_way_;
  std::thread([this, exam, resources, result]() mutable {
    exam.targets().empty() ? CheckSelf(config_, resources, exam, result) : ReachTargets(exam, result);
    loop_.Post([this, result]() mutable {
      --under_way_;
      result.set_busy_micros(WallMicros() - result.received_micros());
      send_(std::move(result));
    });
  }).detach();
}

// One port as for a rendezvous, and one that the kernel chooses, as for Gloo and NCCL. The kernel completes
// handshakes by itself, so nothing is ever accepted.
Status DoctorProbe::OpenPorts(const std::string& address) {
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

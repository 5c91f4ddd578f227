#include "nodeagent/links/step_io_link.h"

#include <sys/socket.h>

#include "common/os/process.h"
#include "common/os/unix_socket.h"

namespace muster::agent {

StepIoLink::StepIoLink(net::EventLoop& loop, Link::Route route, Replicas& replicas)
    : loop_(loop),
      replicas_(replicas),
      link_(loop, std::move(route), "/agent/taps",
            {.on_open = [this] { calls_.clear(); },
             .on_message = [this](std::string_view bytes) { OnRequest(bytes); },
             .on_close = [](const Error&) {}}) {}

void StepIoLink::OnRequest(std::string_view bytes) {
  constexpr Millis kLongestHold = std::chrono::seconds(8);
  pb::StepIoRequest request;
  if (!request.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())))
    return link_.Break(Invalid("malformed request"));
  link_.ResetBackOff();
  if (last_call_ == 0) FixMallocThresholds();
  auto socket = Deliver(request);
  const uint64_t id = ++last_call_;
  Call& call = calls_[id] = {request.serial(), socket.ok() ? std::move(*socket) : Fd()};
  if (!socket.ok()) return Finish(id);
  call.watch = std::make_unique<net::FdWatch>(loop_, call.socket.get(), [this, id] { Finish(id); });
  call.deadline = std::make_unique<net::Timer>(loop_);
  call.deadline->Start(kLongestHold, [this, id] { Finish(id); });
}

Result<Fd> StepIoLink::Deliver(pb::StepIoRequest& request) {
  constexpr size_t kMaxCalls = 2048;
  const Replica* replica = replicas_.Find(KeyOf(request.id()));
  if (replica == nullptr || calls_.size() >= kMaxCalls) return Error{ErrorCode::kUnavailable};
  pb::StepIoOrder order;
  order.set_step(request.step());
  order.mutable_exchange()->Swap(request.mutable_exchange());
  // A supervisor that hangs must not hang the agent.
  MUSTER_ASSIGN(Fd socket, ConnectUnix(replica->dir().StepIoPath(), SOCK_SEQPACKET | SOCK_NONBLOCK));
  const std::string packet = order.SerializeAsString();
  if (send(socket.get(), packet.data(), packet.size(), MSG_NOSIGNAL) < 0) return SystemError("cannot send");
  return socket;
}

void StepIoLink::Finish(uint64_t call) {
  const auto entry = calls_.extract(call);
  const int socket = entry.mapped().socket.get();
  pb::StepIoReply reply;
  reply.set_serial(entry.mapped().serial);
  if (const ssize_t size = recv(socket, nullptr, 0, MSG_PEEK | MSG_TRUNC); size > 0) {
    std::string packet(size, '\0');
    if (recv(socket, packet.data(), packet.size(), 0) != size ||
        !reply.mutable_result()->ParseFromString(packet))
      reply.clear_result();
  }
  link_.Send(reply.SerializeAsString());
}

}  // namespace muster::agent

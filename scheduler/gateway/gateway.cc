#include "scheduler/gateway/gateway.h"

#include <algorithm>

#include "scheduler/gateway/tunnel.h"

namespace muster::scheduler {

void Gateway::MakeRoom(const std::string& user) {
  std::erase_if(listeners_, [&](const auto& each) {
    return !steps_.engine.uncommitted().jobs.contains(each.second.port.job);
  });
  std::vector<uint16_t> all;
  std::vector<uint16_t> own;
  for (const auto& [number, listener] : listeners_) {
    all.push_back(number);
    if (listener.caller.user == user) own.push_back(number);
  }
  const auto used_at = [&](uint16_t number) { return listeners_.at(number).relay->used_at(); };
  if (own.size() >= kMaxPortsPerUser || all.size() >= kMaxPorts)
    listeners_.erase(std::ranges::min(own.size() >= kMaxPortsPerUser ? own : all, {}, used_at));
}

Result<uint16_t> Gateway::Listen(const Caller& caller, const JobPort& port) {
  const net::RelayTarget target{
      .admit = [this, caller, port]() -> Result<uint32_t> {
        if (access_.HasLapsed(caller))
          return Error{ErrorCode::kDenied, "this port has been closed, since its sign-in has ended",
                       "sign in to the console again"};
        return CurrentNumberOf(steps_.engine.uncommitted(), port);
      },
      .make_stream = [this, caller, port] { return std::make_unique<Tunnel>(steps_, caller, port); },
      .silence = {ErrorCode::kUnavailable,
                  Format("nothing answers at the port {} of job {}", port.name, port.job),
                  "reload once its server has started; the job's log shows that"}};
  for (uint16_t tries = 0; tries < kMaxPorts; ++tries) {
    const uint32_t wanted = own_.port + 1 + turn_++ % kMaxPorts;
    if (wanted > UINT16_MAX) continue;
    const auto number = static_cast<uint16_t>(wanted);
    auto relay = net::RelayPort::Listen(loop_, tls_, {own_.host, number}, target);
    if (!relay.ok()) continue;
    listeners_[number] = {port, caller, std::move(*relay)};
    return number;
  }
  return Error{ErrorCode::kConflict,
               Format("the {} ports after {} are all taken on the scheduler's host", kMaxPorts, own_.port),
               "use `muster forward`"};
}

Result<pb::OpenedPort> Gateway::Open(const Caller& caller, const JobPort& port) {
  uint16_t number = 0;
  for (const auto& [each, listener] : listeners_) {
    if (listener.port == port && listener.caller.token_sha256 == caller.token_sha256) number = each;
  }
  if (number == 0) {
    MakeRoom(caller.user);
    MUSTER_ASSIGN(number, Listen(caller, port));
  }
  pb::OpenedPort opened;
  opened.set_port(number);
  opened.set_path(listeners_.at(number).relay->NewTicket());
  return opened;
}

}  // namespace muster::scheduler

#include "nodeagent/supervisor/control_socket.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>

#include "nodeagent/contract/replica_dir.h"

namespace muster::supervisor {

ControlSocket::ControlSocket(Fd listener) : listener_(std::move(listener)) {
  fcntl(listener_.get(), F_SETFL, O_NONBLOCK);
}

void ControlSocket::Watch(std::vector<pollfd>& watched) const {
  watched.push_back({listener_.get(), POLLIN, 0});
  watched.push_back({agent_.get(), static_cast<short>(unsent_.empty() ? POLLIN : POLLIN | POLLOUT), 0});
}

std::vector<pb::SupervisorOrder> ControlSocket::TakeOrders() {
  std::vector<pb::SupervisorOrder> orders;
  Receive(orders);
  if (Fd newer(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)); newer.valid()) {
    agent_ = std::move(newer);
    unsent_ = {kStatusNotification, kOutputNotification};
    Receive(orders);
  }
  Flush();
  return orders;
}

void ControlSocket::Notify(char notification) {
  if (unsent_.find(notification) == std::string::npos) unsent_ += notification;
  Flush();
}

void ControlSocket::Receive(std::vector<pb::SupervisorOrder>& orders) {
  std::array<char, 1024> packet{};
  while (agent_.valid()) {
    const ssize_t size = recv(agent_.get(), packet.data(), packet.size(), 0);
    if (size < 0 && errno == EAGAIN) return;
    if (size <= 0) return agent_.Close();
    if (!orders.emplace_back().ParseFromArray(packet.data(), static_cast<int>(size))) orders.pop_back();
  }
}

void ControlSocket::Flush() {
  if (agent_.valid() && !unsent_.empty() &&
      send(agent_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL) > 0) {
    unsent_.clear();
  }
}

}  // namespace muster::supervisor

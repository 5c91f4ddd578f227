// TCP that never blocks. Errors are thrown.
#pragma once

#include <poll.h>

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <utility>

namespace reducer {

using Clock = std::chrono::steady_clock;
using Millis = std::chrono::milliseconds;

class Socket {
 public:
  Socket() = default;
  Socket(Socket&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Socket& operator=(Socket&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Socket();

  // The address is IP:PORT.
  static Socket Listen(const std::string& address);
  // It tries again until the deadline, as the other side may not listen yet.
  static Socket Connect(const std::string& address, Clock::time_point deadline);
  [[nodiscard]] std::optional<Socket> Accept() const;

  // How many bytes went or came, which may be 0. Absent if the connection has ended.
  [[nodiscard]] std::optional<size_t> Send(std::span<const char> bytes) const;
  [[nodiscard]] std::optional<size_t> Receive(std::span<char> room) const;
  [[nodiscard]] int fd() const { return fd_; }

 private:
  explicit Socket(int fd);

  int fd_ = -1;
};

// False at the deadline.
bool Await(std::span<pollfd> watched, Clock::time_point deadline);

}  // namespace reducer

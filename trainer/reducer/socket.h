// Non-blocking TCP sockets for the reducer protocol. Errors are thrown.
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
  // Blocks and retries until the deadline, because the other side may not be listening yet.
  static Socket Connect(const std::string& address, Clock::time_point deadline);
  [[nodiscard]] std::optional<Socket> Accept() const;

  // Send and Receive return the number of bytes moved, which may be 0, or nullopt if the connection has
  // ended.
  [[nodiscard]] std::optional<size_t> Send(std::span<const char> bytes) const;
  [[nodiscard]] std::optional<size_t> Receive(std::span<char> room) const;
  [[nodiscard]] int fd() const { return fd_; }

 private:
  explicit Socket(int fd);

  int fd_ = -1;
};

// Polls until a descriptor is ready. Returns false if the deadline passes first.
bool Await(std::span<pollfd> watched, Clock::time_point deadline);

}  // namespace reducer

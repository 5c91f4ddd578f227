// Blocking calls to the scheduler's API.
#pragma once

#include <functional>
#include <optional>

#include "apiclient/endpoint.h"
#include "common/net/http_client.h"
#include "proto/api.pb.h"

namespace muster::client {

// On the monotonic clock.
using Deadline = Millis;
inline constexpr Deadline kNoDeadline = Millis::max();

// For a request that the scheduler may hold: how long, at most.
uint32_t WaitMillis(Deadline deadline);

class Client {
 public:
  explicit Client(Endpoint endpoint) : endpoint_(std::move(endpoint)) {}

  // Once the scheduler has been reached at all, this rides out its restart, so the method must bear
  // repeating. kUnavailable at `deadline`.
  template <typename Response>
  Result<Response> Call(std::string_view method, const google::protobuf::MessageLite& request,
                        Deadline deadline = kNoDeadline) {
    return Decode<Response>(SendUntilAnswered(method, request, deadline, interrupt_fd_));
  }

  // For a request that changes something: a key makes it bear repeating. An interrupt ends it only while
  // the scheduler is away.
  template <typename Response>
  Result<Response> Change(std::string_view method, auto request) {
    if (request.request_key().empty()) request.set_request_key(NewKey());
    return Decode<Response>(SendUntilAnswered(method, request, kNoDeadline, -1));
  }

  // Otherwise a call gives up on the scheduler after a minute.
  void WaitOutAnyOutage() { longest_outage_ = std::chrono::years(100); }
  // For one who knows that there is a scheduler: even the first call waits for it.
  void ExpectScheduler() { ever_connected_ = true; }
  // While `fd` is readable, calls end with kInterrupted.
  void InterruptOn(int fd) { interrupt_fd_ = fd; }
  // Told when a call starts to wait for the scheduler.
  void OnOutage(std::function<void()> notify) { on_outage_ = std::move(notify); }
  [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }

 private:
  template <typename Response>
  static Result<Response> Decode(const Result<std::string>& body) {
    MUSTER_TRY(body);
    Response response;
    if (!response.ParseFromString(*body)) {
      return Error{ErrorCode::kFailed, "the scheduler's answer is malformed"};
    }
    return response;
  }

  static std::string NewKey();
  Result<net::HttpClient> Connect(Millis timeout) const;
  Result<std::string> Send(std::string_view method, const google::protobuf::MessageLite& request,
                           Deadline deadline, int interrupt_fd);
  Result<std::string> SendUntilAnswered(std::string_view method, const google::protobuf::MessageLite& request,
                                        Deadline deadline, int interrupt_fd);

  Endpoint endpoint_;
  std::optional<net::HttpClient> connection_;
  std::function<void()> on_outage_ = [] {};
  int interrupt_fd_ = -1;
  Millis longest_outage_ = std::chrono::minutes(1);
  bool ever_connected_ = false;
};

}  // namespace muster::client

// Blocking calls to the scheduler's API.
#pragma once

#include <functional>
#include <optional>

#include "client/api/endpoint.h"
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

  template <typename Response>
  Result<Response> Call(std::string_view method, const google::protobuf::MessageLite& request) {
    return Decode<Response>(Send(method, request, kNoDeadline));
  }

  // For a method that changes nothing. Once the scheduler has answered at all, this rides out its restart.
  // kUnavailable at `deadline`.
  template <typename Response>
  Result<Response> Read(std::string_view method, const google::protobuf::MessageLite& request,
                        Deadline deadline = kNoDeadline) {
    return Decode<Response>(SendUntilAnswered(method, request, deadline));
  }

  // While `fd` is readable, calls end with kInterrupted.
  void InterruptOn(int fd) { interrupt_fd_ = fd; }
  // Told when a Read starts to wait for the scheduler.
  void OnOutage(std::function<void()> notify) { on_outage_ = std::move(notify); }
  [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }

 private:
  template <typename Response>
  static Result<Response> Decode(const Result<std::string>& body) {
    MUSTER_TRY(body);
    Response response;
    if (!response.ParseFromString(*body))
      return Error{ErrorCode::kFailed, "the scheduler's answer is malformed"};
    return response;
  }

  Result<net::HttpClient> Connect(Millis timeout) const;
  Result<std::string> Send(std::string_view method, const google::protobuf::MessageLite& request,
                           Deadline deadline);
  Result<std::string> SendUntilAnswered(std::string_view method, const google::protobuf::MessageLite& request,
                                        Deadline deadline);

  Endpoint endpoint_;
  std::optional<net::HttpClient> connection_;
  std::function<void()> on_outage_ = [] {};
  int interrupt_fd_ = -1;
  bool ever_answered_ = false;
};

}  // namespace muster::client

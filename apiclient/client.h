// Blocking calls to the scheduler's API.
#pragma once

#include <functional>
#include <optional>

#include "apiclient/scheduler_places.h"
#include "proto/api.pb.h"

namespace muster::client {

// A moment on the clock of net::MonotonicNow.
using Deadline = Millis;
inline constexpr Deadline kNoDeadline = Millis::max();

// The `wait_ms` for a long poll: the time left until `deadline`, kept between 1 ms and 20 s.
uint32_t WaitMillis(Deadline deadline);

// Connects on the first call, and again whenever the connection is lost or another scheduler leads. Not
// thread-safe.
class Client {
 public:
  explicit Client(Endpoint endpoint) : places_(std::move(endpoint)) {}

  // Calls the API's `method`. Once this client has reached the scheduler, it retries while the scheduler is
  // unavailable, so `method` must be safe to repeat. Fails with kUnavailable at `deadline`.
  template <typename Response>
  Result<Response> Call(std::string_view method, const google::protobuf::MessageLite& request,
                        Deadline deadline = kNoDeadline) {
    return Decode<Response>(SendUntilAnswered(method, request, deadline, interrupt_fd_));
  }

  // Like Call, for a request that changes something. Adds an idempotency key, unless the request has one, so
  // that retries are safe. InterruptOn takes effect only between retries.
  template <typename Response>
  Result<Response> Change(std::string_view method, auto request) {
    if (request.request_key().empty()) request.set_request_key(NewKey());
    return Decode<Response>(SendUntilAnswered(method, request, kNoDeadline, -1));
  }

  // Makes calls retry for as long as the scheduler is unavailable. By default they give up after a minute.
  void WaitOutAnyOutage() { longest_outage_ = std::chrono::years(100); }
  // Makes calls retry even if the scheduler has never been reached. For callers that know that it exists.
  void ExpectScheduler() { ever_connected_ = true; }
  // While `fd` is readable, calls fail with kInterrupted. -1 turns this off.
  void InterruptOn(int fd) { interrupt_fd_ = fd; }
  // `notify` runs on the calling thread, once per call, when the call starts to retry.
  void OnOutage(std::function<void()> notify) { on_outage_ = std::move(notify); }
  [[nodiscard]] const Endpoint& endpoint() const { return places_.endpoint(); }
  // The socket, or HOST:PORT, that the last call went to.
  [[nodiscard]] const std::string& place() const { return places_.current(); }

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
  Result<std::string> Send(std::string_view method, const google::protobuf::MessageLite& request,
                           Deadline deadline, int interrupt_fd);
  Result<std::string> SendUntilAnswered(std::string_view method, const google::protobuf::MessageLite& request,
                                        Deadline deadline, int interrupt_fd);

  SchedulerPlaces places_;
  std::optional<net::HttpClient> connection_;
  std::function<void()> on_outage_ = [] {};
  int interrupt_fd_ = -1;
  Millis longest_outage_ = std::chrono::minutes(1);
  bool ever_connected_ = false;
};

}  // namespace muster::client

#include "apiclient/client.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/net/event_loop.h"
#include "common/os/process.h"

namespace muster::client {
namespace {

using namespace std::chrono_literals;

constexpr Millis kLongestHold = 20s;

constexpr Millis kConnectTimeout = 10s;

Millis CallTimeout(std::string_view method) {
  if (method == "CreateBackup" || method == "CheckData") return 72h;
  // They take turns with all other transfers.
  const bool has_files = method.ends_with("Blobs") || method.ends_with("Tree") || method.ends_with("Files");
  return has_files ? Millis(10min) : kLongestHold + 20s;
}

// A little past the deadline, so that an answer that is due then still counts.
Millis Patience(Deadline deadline, Millis most) {
  return std::min(most, std::clamp(deadline - net::MonotonicNow(), 0ms, most) + 1s);
}

Error NoCluster(const Endpoint& endpoint, Error error) {
  if (error.code != ErrorCode::kUnavailable) return error;
  if (endpoint.local_dir.empty()) {
    return {error.code, error.message, "check that muster-scheduler runs there"};
  }
  if (Exists(endpoint.socket)) {
    return {error.code, "the scheduler of the cluster in " + endpoint.local_dir + " is not running",
            "`muster up` starts it again"};
  }
  return {error.code, "no cluster is running in " + endpoint.local_dir,
          "start one on this machine with `muster up`, or reach another with `muster login`"};
}

}  // namespace

uint32_t WaitMillis(Deadline deadline) {
  return static_cast<uint32_t>(std::clamp(deadline - net::MonotonicNow(), 1ms, kLongestHold).count());
}

std::string Client::NewKey() { return Hex(RandomBytes(16)); }

Result<std::string> Client::Send(std::string_view method, const google::protobuf::MessageLite& request,
                                 Deadline deadline, int interrupt_fd) {
  const std::function<bool()> still_leads = places_.Watch();
  const auto patience = [&](Millis most, int fd) {
    return net::Patience{net::MonotonicNow() + Patience(deadline, most), fd, still_leads};
  };
  if (!connection_ || !connection_->Usable()) {
    auto connected = places_.Connect(patience(kConnectTimeout, -1));
    // Another cluster may be at one of several addresses.
    if (!connected.ok() && connected.error().code == ErrorCode::kDenied && places_.OnOutage())
      return Error{ErrorCode::kUnavailable, connected.error().message};
    if (!connected.ok()) return NoCluster(endpoint(), connected.error());
    connection_ = std::move(*connected);
    ever_connected_ = true;
  }
  auto response =
      connection_->Send({.target = Format("/api/v1/{}", method),
                         .content_type = std::string(net::kProtobufType),
                         .authorization = endpoint().token.empty() ? "" : "Bearer " + endpoint().token,
                         .body = request.SerializeAsString()},
                        patience(CallTimeout(method), interrupt_fd));
  if (!response.ok() || response->status != 200) connection_.reset();
  if (!response.ok()) {
    if (response.error().code == ErrorCode::kInterrupted) return response.error();
    return Error{response.error().code, "lost the scheduler: " + response.error().message,
                 "the request may have had its effect; `muster queue` shows the jobs"};
  }

  if (response->status == 200) {
    places_.OnAnswer(response->schedulers);
    return std::move(response->body);
  }
  pb::ApiError error;
  if (!error.ParseFromString(response->body)) {
    error.set_message(Format("the scheduler answered with status {}", response->status));
  }
  return Error{net::FromHttp(response->status), error.message(), error.hint()};
}

Result<std::string> Client::SendUntilAnswered(std::string_view method,
                                              const google::protobuf::MessageLite& request, Deadline deadline,
                                              int interrupt_fd) {
  Deadline give_up = kNoDeadline;
  bool has_told = false;
  const Millis start = net::MonotonicNow();
  // A scheduler that is frozen accepts connections, so the wait for its answers is part of the outage.
  const bool is_quick = CallTimeout(method) < longest_outage_;
  for (Millis pause = 20ms;; pause = std::min<Millis>(2 * pause, 500ms)) {
    auto body = Send(method, request, is_quick ? std::min(deadline, give_up) : deadline, interrupt_fd);
    if (body.ok() || body.error().code != ErrorCode::kUnavailable) return body;
    const std::string tried = places_.current();
    ever_connected_ |= places_.OnOutage();
    if (!ever_connected_) return body;
    if (!endpoint().local_dir.empty() && Exists(DownMarker(endpoint().local_dir))) {
      return Error{ErrorCode::kFailed, "`muster down` stopped the cluster and its jobs"};
    }
    const Millis now = net::MonotonicNow();
    if (now >= std::min(deadline, give_up)) {
      return Error{ErrorCode::kUnavailable, "gave up waiting: " + body.error().message,
                   method.starts_with("Get")
                       ? body.error().hint
                       : "the request may have had its effect; look when the scheduler is back"};
    }
    if (give_up == kNoDeadline) give_up = (is_quick ? start : now) + longest_outage_;
    // A takeover is not worth a word.
    if (places_.current() != tried && pause < 100ms) continue;
    if (!std::exchange(has_told, true)) on_outage_();
    if (AwaitReadable(interrupt_fd_, std::min(pause, deadline - now))) {
      return Error{ErrorCode::kInterrupted, "interrupted"};
    }
  }
}

}  // namespace muster::client

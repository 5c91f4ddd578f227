#include "nodeagent/links/submit_socket.h"

#include <thread>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/process.h"
#include "common/proto/api_answers.h"

namespace muster::agent {
namespace {

constexpr int kMaxRequestsPerUser = 256;
constexpr size_t kMaxIdleConnections = 8;
constexpr Millis kConnectTimeout = std::chrono::seconds(10);
constexpr Millis kAnswerTimeout = std::chrono::minutes(10);

Result<net::HttpResponse> Forward(const net::HostPort& scheduler, const net::TlsContext& tls, uid_t uid,
                                  net::HttpRequest request, std::shared_ptr<net::HttpClient>& connection,
                                  const std::function<bool()>& still_leads) {
  MUSTER_ASSIGN(const Account account, FindAccountOfUid(uid));
  request.authorization = Format("Vouch {}:{}", Printable(account.name), uid);
  if (!connection || !connection->Usable()) {
    MUSTER_ASSIGN(net::HttpClient fresh,
                  net::HttpClient::ConnectTls(scheduler, tls,
                                              {net::MonotonicNow() + kConnectTimeout, -1, still_leads}));
    connection = std::make_shared<net::HttpClient>(std::move(fresh));
  }
  return connection->Send(request, {net::MonotonicNow() + kAnswerTimeout, -1, still_leads});
}

}  // namespace

void SubmitSocket::OnNewLeader() {
  ++leaders_;
  idle_.clear();
}

Status SubmitSocket::Listen(const std::string& path) {
  if (listening_) return {};
  MUSTER_TRY(MakeDirs(DirName(path), 0755));
  MUSTER_TRY(server_.ListenUnix(path, 0666));
  listening_ = true;
  return {};
}

// What is passed on must not be able to start a header of its own.
Status SubmitSocket::Admit(const net::Peer& /*peer*/, const net::HttpRequest& head) {
  if (head.target.starts_with("/api/") && Printable(head.target) == head.target &&
      Printable(head.content_type) == head.content_type) {
    return {};
  }
  return Error{ErrorCode::kNotFound, "there is nothing at " + Quoted(head.target),
               "the API is POST /api/v1/METHOD"};
}

void SubmitSocket::Handle(const net::Peer& peer, net::HttpRequest request, net::Respond respond) {
  const uid_t uid = peer.uid.value_or(-1);
  if (under_way_[uid] == kMaxRequestsPerUser) {
    return respond(
        Refusal(request, {ErrorCode::kUnavailable,
                          Format("you have {} requests under way on this host", kMaxRequestsPerUser)}));
  }
  ++under_way_[uid];
  std::shared_ptr<net::HttpClient> connection;
  if (!idle_.empty()) {
    connection = std::move(idle_.back());
    idle_.pop_back();
  }
  // `respond` holds a connection of the loop's, so it is moved back there.
  std::thread([this, uid, tls = *route_.tls, scheduler = *route_.scheduler, leader = leaders_.load(),
               request = std::move(request), respond = std::move(respond), connection]() mutable {
    auto answer = Forward(scheduler, tls, uid, request, connection, [&] { return leaders_ == leader; });
    net::HttpResponse response = answer.ok() ? std::move(*answer) : Refusal(request, answer.error());
    loop_.Post([this, uid, leader, response = std::move(response), respond = std::exchange(respond, {}),
                connection = std::move(connection)] {
      --under_way_[uid];
      if (response.status == 200 && leaders_ == leader && idle_.size() < kMaxIdleConnections)
        idle_.push_back(connection);
      respond(response);
    });
  }).detach();
}

net::HttpResponse SubmitSocket::Refusal(const net::HttpRequest& head, const Error& error) {
  return EncodeRefusal(error, IsProtobuf(head));
}

}  // namespace muster::agent

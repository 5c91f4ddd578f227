#include "scheduler/gateway/gateway.h"

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/websocket/rfc6455.hpp>

#include "common/base/step_limits.h"
#include "common/net/http_server.h"
#include "scheduler/gateway/request_filter.h"
#include "scheduler/gateway/tunnel.h"

namespace muster::scheduler {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

struct Gateway::Listener {
  // Its connections end at their next request.
  void Close() {
    error_code ignored;
    std::ignore = acceptor.close(ignored);
  }

  tcp::acceptor acceptor;
  uint16_t number;
  JobPort port;
  Caller caller = {};
  // A request for this path, before `ticket_until`, is given the cookie. Empty once it has been used.
  std::string ticket = {};
  Millis ticket_until = {};
  std::string cookie = {};
  Millis used_at = {};
};

// Requests are checked one by one on their way to the job. Responses go back as they are.
class Gateway::BrowserConnection : public std::enable_shared_from_this<BrowserConnection> {
 public:
  BrowserConnection(Gateway& gateway, std::shared_ptr<Listener> listener, tcp::socket socket)
      : gateway_(gateway),
        listener_(std::move(listener)),
        stream_(std::move(socket), gateway.tls_.NewSession()),
        deadline_(gateway.loop_),
        tunnel_(gateway.steps_, listener_->caller) {}

  void Start() {
    deadline_.Start(net::HttpServer::kPatience, [this] { Close(); });
    stream_.async_handshake(asio::ssl::stream_base::server,
                            [this, self = shared_from_this()](error_code error) {
                              if (!error) ReadHead();
                            });
  }

 private:
  static constexpr size_t kLongestHead = size_t{64} << 10;

  std::function<void(error_code, size_t)> Then(void (BrowserConnection::*next)()) {
    return [this, self = shared_from_this(), next](error_code error, size_t) {
      error ? Close() : (this->*next)();
    };
  }

  void Close() {
    error_code ignored;
    std::ignore = stream_.lowest_layer().close(ignored);
    tunnel_.Close();
  }

  void ReadHead() {
    parser_.emplace();
    parser_->header_limit(kLongestHead);
    parser_->body_limit(UINT64_MAX);
    http::async_read_header(stream_, incoming_, *parser_, Then(&BrowserConnection::OnHead));
  }

  Result<uint32_t> Admit(const RequestHead& head) {
    MUSTER_TRY(AdmitRequest(head, listener_->cookie));
    if (!listener_->acceptor.is_open() || gateway_.access_.HasLapsed(listener_->caller))
      return Error{ErrorCode::kDenied, "this port has been closed",
                   "open it again from the job's page in the console"};
    listener_->used_at = gateway_.loop_.Now();
    return CurrentNumberOf(gateway_.steps_.engine.uncommitted(), listener_->port);
  }

  void OnHead() {
    const RequestHead& head = parser_->get();
    if (!listener_->ticket.empty() && head.target() == listener_->ticket &&
        gateway_.loop_.Now() < listener_->ticket_until) {
      listener_->ticket.clear();
      return Answer(303,
                    Format("Location: /\r\nSet-Cookie: {}; Path=/; Secure; HttpOnly; SameSite=Lax\r\n",
                           listener_->cookie),
                    "");
    }
    const Result<uint32_t> number = Admit(head);
    if (!number.ok()) return Refuse(number.error());
    deadline_.Cancel();
    asked_to_upgrade_ = boost::beast::websocket::is_upgrade(head);
    body_left_ = parser_->content_length().value_or(0);
    if (is_connected_) return Send(HeadForJob(head, *number));
    tunnel_.Connect(
        listener_->port, *number,
        [this, self = shared_from_this(), text = HeadForJob(head, *number)](const Status& started) {
          if (!started.ok()) return Refuse(started.error());
          is_connected_ = true;
          Receive();
          Send(text);
        });
  }

  void Send(std::string bytes) {
    tunnel_.Send(std::move(bytes), [this, self = shared_from_this()](const Status& sent) {
      if (sent.ok()) SendBody();
    });
  }

  void SendBody() {
    if (body_left_ == 0 && !asked_to_upgrade_) return ReadHead();
    if (incoming_.size() == 0) {
      return stream_.async_read_some(incoming_.prepare(kMaxExchangeBytes),
                                     [this, self = shared_from_this()](error_code error, size_t size) {
                                       incoming_.commit(size);
                                       error ? Close() : SendBody();
                                     });
    }
    // What follows a refused upgrade is a request, with the cookies in it.
    if (body_left_ == 0 && !has_upgraded_) return Close();
    const size_t size =
        std::min({incoming_.size(), kMaxExchangeBytes, body_left_ == 0 ? SIZE_MAX : body_left_});
    std::string bytes(static_cast<const char*>(incoming_.data().data()), size);
    incoming_.consume(size);
    body_left_ -= std::min(body_left_, size);
    Send(std::move(bytes));
  }

  void Receive() {
    tunnel_.Receive([this, self = shared_from_this()](std::string bytes) {
      const bool is_first = !std::exchange(has_output_, true);
      if (bytes.empty() && is_first) {
        is_connected_ = false;
        return Refuse(
            {ErrorCode::kUnavailable,
             Format("nothing answers at the port {} of job {}", listener_->port.name, listener_->port.job),
             "reload once its server has started; the job's log shows that"});
      }
      if (bytes.empty()) return Close();
      if (is_first) has_upgraded_ = bytes.starts_with("HTTP/1.1 101");
      outgoing_ = std::move(bytes);
      asio::async_write(stream_, asio::buffer(outgoing_), Then(&BrowserConnection::Receive));
    });
  }

  void Refuse(const Error& error) { Answer(net::ToHttp(error.code).status, "", error.Line() + "\n"); }

  void Answer(unsigned status, const std::string& headers, const std::string& text) {
    // The job's own output may be under way.
    if (is_connected_) return Close();
    outgoing_ = Format(
        "HTTP/1.1 {} \r\n{}Content-Type: text/plain; charset=utf-8\r\nX-Content-Type-Options: nosniff\r\n"
        "Content-Length: {}\r\nConnection: close\r\n\r\n{}",
        status, headers, text.size(), text);
    asio::async_write(stream_, asio::buffer(outgoing_), Then(&BrowserConnection::Close));
  }

  Gateway& gateway_;
  const std::shared_ptr<Listener> listener_;
  asio::ssl::stream<tcp::socket> stream_;
  net::Timer deadline_;
  Tunnel tunnel_;
  boost::beast::flat_buffer incoming_;
  std::optional<http::request_parser<http::empty_body>> parser_;
  std::string outgoing_;
  size_t body_left_ = 0;
  bool is_connected_ = false;
  bool has_output_ = false;
  bool asked_to_upgrade_ = false;
  bool has_upgraded_ = false;
};

void Gateway::Accept(const std::shared_ptr<Listener>& listener) {
  constexpr int64_t kMaxConnectionsPerPort = 64;
  listener->acceptor.async_accept([this, listener](error_code error, tcp::socket socket) {
    if (error) return listener->Close();
    std::ignore = socket.set_option(tcp::no_delay(true), error);
    std::ignore = socket.set_option(tcp::socket::keep_alive(true), error);
    // Each connection holds the listener.
    if (listener.use_count() <= kMaxConnectionsPerPort)
      std::make_shared<BrowserConnection>(*this, listener, std::move(socket))->Start();
    Accept(listener);
  });
}

void Gateway::MakeRoom(const std::string& user) {
  std::vector<Listener*> all;
  std::vector<Listener*> own;
  for (const auto& [number, listener] : listeners_) {
    if (!steps_.engine.uncommitted().jobs.contains(listener->port.job)) listener->Close();
    if (!listener->acceptor.is_open()) continue;
    all.push_back(listener.get());
    if (listener->caller.user == user) own.push_back(listener.get());
  }
  if (own.size() >= kMaxPortsPerUser || all.size() >= kMaxPorts)
    std::ranges::min(own.size() >= kMaxPortsPerUser ? own : all, {}, &Listener::used_at)->Close();
  std::erase_if(listeners_, [](const auto& each) { return !each.second->acceptor.is_open(); });
}

Result<std::shared_ptr<Gateway::Listener>> Gateway::Listen(const JobPort& port) {
  for (uint16_t tries = 0; tries < kMaxPorts; ++tries) {
    const uint32_t wanted = own_.port + 1 + turn_++ % kMaxPorts;
    if (wanted > UINT16_MAX) continue;
    const auto number = static_cast<uint16_t>(wanted);
    try {
      tcp::acceptor acceptor(loop_.context(), tcp::endpoint(asio::ip::make_address(own_.host), number));
      const auto listener = listeners_[number] =
          std::make_shared<Listener>(Listener{std::move(acceptor), number, port});
      Accept(listener);
      return listener;
    } catch (const boost::system::system_error&) {
      // The port is taken.
      continue;
    }
  }
  return Error{ErrorCode::kConflict,
               Format("the {} ports after {} are all taken on the scheduler's host", kMaxPorts, own_.port),
               "use `muster forward`"};
}

Result<pb::OpenedPort> Gateway::Open(const Caller& caller, const JobPort& port) {
  constexpr size_t kSecretBytes = 24;
  std::shared_ptr<Listener> listener;
  for (const auto& [number, each] : listeners_) {
    if (each->port == port && each->caller.token_sha256 == caller.token_sha256 && each->acceptor.is_open())
      listener = each;
  }
  if (!listener) {
    MakeRoom(caller.user);
    MUSTER_ASSIGN(listener, Listen(port));
    listener->caller = caller;
    listener->cookie =
        Format("{}{}={}", kGatewayCookiePrefix, listener->number, Hex(RandomBytes(kSecretBytes)));
  }
  listener->used_at = loop_.Now();
  listener->ticket = "/.muster/" + Hex(RandomBytes(kSecretBytes));
  listener->ticket_until = loop_.Now() + std::chrono::minutes(1);
  pb::OpenedPort opened;
  opened.set_port(listener->number);
  opened.set_path(listener->ticket);
  return opened;
}

}  // namespace muster::scheduler

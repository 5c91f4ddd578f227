#include "common/net/http_server.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/websocket/rfc6455.hpp>
#include <map>

#include "common/logging/logging.h"
#include "common/net/upgrade.h"
#include "common/os/unix_socket.h"

namespace muster::net {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;
using UnixStream = asio::local::stream_protocol::socket;
using Completion = std::function<void(error_code, size_t)>;
// Its use count is the number of a listener's connections, which it also counts by user.
using Tally = std::shared_ptr<std::map<uid_t, size_t>>;

std::string Serialize(const HttpResponse& response, bool keep_alive, bool with_body = true) {
  const std::string phrase(http::obsolete_reason(http::int_to_status(response.status)));
  std::string text = Format(
      "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nX-Content-Type-Options: "
      "nosniff\r\n{}{}{}\r\n",
      response.status, phrase, response.content_type, response.body.size(), response.headers,
      response.schedulers.empty() ? "" : Format("{}: {}\r\n", kSchedulersHeader, response.schedulers),
      keep_alive ? "" : "Connection: close\r\n");
  if (with_body) text += response.body;
  return text;
}

std::optional<Error> ToRefusal(error_code error) {
  if (error == http::error::body_limit) {
    return Error{ErrorCode::kTooLarge,
                 Format("the request's body is over {} MiB", HttpServer::kMaxBodyBytes >> 20)};
  }
  if (error == http::error::header_limit) {
    return Error{ErrorCode::kTooLarge,
                 Format("the request's header is over {} KiB", HttpServer::kMaxHeaderBytes >> 10)};
  }
  if (error.category() != make_error_code(http::error::bad_method).category() ||
      error == http::error::end_of_stream || error == http::error::partial_message) {
    return std::nullopt;
  }
  return Invalid("this is not an HTTP/1.1 request: " + error.message());
}

template <typename Stream>
class Connection : public std::enable_shared_from_this<Connection<Stream>> {
 public:
  Connection(EventLoop& loop, HttpHandler& handler, Stream stream, Tally tally)
      : handler_(handler), stream_(std::move(stream)), deadline_(loop), tally_(std::move(tally)) {}

  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() {
    if (peer_.uid) --(*tally_)[*peer_.uid];
  }

  void Start() {
    if constexpr (kSecure) {
      SetDeadline();
      stream_.Handshake(TlsStream::Side::kServer, [this, self = this->shared_from_this()](error_code error) {
        if (error) return;
        peer_.certificate = VerifiedPeer(stream_.session());
        ReadHead();
      });
    } else {
      ucred credentials{};
      socklen_t size = sizeof(credentials);
      if (getsockopt(stream_.native_handle(), SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) return;
      peer_.uid = credentials.uid;
      if (++(*tally_)[credentials.uid] <= HttpServer::kMaxConnectionsPerUser || credentials.uid == geteuid())
        return ReadHead();
      // No lingering, which would hold the place that it is refused.
      const Error error{ErrorCode::kUnavailable,
                        Format("you have the limit of {} connections", HttpServer::kMaxConnectionsPerUser)};
      const std::string refusal = Serialize(handler_.Refusal(request_, error), false);
      send(stream_.native_handle(), refusal.data(), refusal.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    }
  }

 private:
  static constexpr bool kSecure = std::is_same_v<Stream, TlsStream>;
  static constexpr size_t kReadBytes = size_t{16} << 10;

  Completion Then(void (Connection::*next)()) {
    return [this, self = this->shared_from_this(), next](error_code error, size_t) {
      if (!error) return (this->*next)();
      if (const auto refusal = ToRefusal(error)) Refuse(*refusal);
    };
  }

  void SetDeadline(Millis delay = HttpServer::kPatience) {
    deadline_.Start(delay, [this] {
      error_code ignored;
      std::ignore = stream_.lowest_layer().close(ignored);
    });
  }

  void ReadHead() {
    SetDeadline();
    request_ = {};
    outgoing_ = std::string();
    parser_ = std::make_unique<http::request_parser<http::string_body>>();
    parser_->header_limit(HttpServer::kMaxHeaderBytes);
    parser_->body_limit(HttpServer::kMaxBodyBytes);
    if (incoming_.capacity() > kReadBytes) incoming_.shrink_to_fit();
    incoming_.reserve(kReadBytes);
    http::async_read_header(stream_, incoming_, *parser_, Then(&Connection::OnHead));
  }

  void OnHead() {
    const auto& head = parser_->get();
    request_ = {std::string(head.method_string()),
                std::string(head.target()),
                std::string(head[http::field::content_type]),
                std::string(head[http::field::authorization]),
                "",
                std::string(head[http::field::host]),
                std::string(head[http::field::origin]),
                parser_->is_done() ? 0 : parser_->content_length().value_or(HttpServer::kMaxBodyBytes)};
    // Some are admitted without a credential, and must not fill memory.
    const bool only_reads =
        request_.method == "GET" || request_.method == "HEAD" || request_.method == "OPTIONS";
    if (only_reads && !parser_->is_done()) return Refuse(Invalid("a " + request_.method + " has no body"));
    if (const Status admitted = handler_.Admit(peer_, request_); !admitted.ok()) {
      return Refuse(admitted.error());
    }
    if constexpr (kSecure) {
      if (boost::beast::websocket::is_upgrade(head)) {
        deadline_.Cancel();
        return handler_.Connect(peer_, request_, Upgrade(std::move(stream_), head));
      }
    }
    if (!boost::beast::iequals(head[http::field::expect], "100-continue")) return ReadBody();
    Write("HTTP/1.1 100 Continue\r\n\r\n", &Connection::ReadBody);
  }

  void ReadBody() {
    // Beast reads no more at a time than the buffer has room for.
    if (parser_->content_length() > kReadBytes) incoming_.reserve(4 * kReadBytes);
    http::async_read(stream_, incoming_, *parser_, Then(&Connection::OnBody));
  }

  void OnBody() {
    deadline_.Cancel();
    request_.body = std::move(parser_->get().body());
    handler_.Handle(peer_, std::move(request_),
                    [this, self = this->shared_from_this()](const HttpResponse& response) {
                      SetDeadline();
                      const bool again = parser_->keep_alive();
                      Write(Serialize(response, again, parser_->get().method() != http::verb::head),
                            again ? &Connection::ReadHead : &Connection::Linger);
                    });
  }

  void Refuse(const Error& error) {
    Write(Serialize(handler_.Refusal(request_, error), false), &Connection::Linger);
  }

  void Write(std::string bytes, void (Connection::*next)()) {
    outgoing_ = std::move(bytes);
    asio::async_write(stream_, asio::buffer(outgoing_), Then(next));
  }

  // Closing with input unread resets the connection, and the client would never see the refusal.
  void Linger() {
    SetDeadline(std::chrono::seconds(2));
    error_code ignored;
    std::ignore = stream_.lowest_layer().shutdown(asio::socket_base::shutdown_send, ignored);
    Discard();
  }

  void Discard() { stream_.async_read_some(incoming_.prepare(kReadBytes), Then(&Connection::Discard)); }

  HttpHandler& handler_;
  Stream stream_;
  Timer deadline_;
  Tally tally_;
  Peer peer_;
  boost::beast::flat_buffer incoming_;
  std::unique_ptr<http::request_parser<http::string_body>> parser_;
  HttpRequest request_;
  std::string outgoing_;
};

template <typename Protocol>
class Listener : public std::enable_shared_from_this<Listener<Protocol>> {
 public:
  using Serve = std::function<void(typename Protocol::socket, const Tally&)>;

  Listener(EventLoop& loop, typename Protocol::acceptor acceptor, Serve serve)
      : loop_(loop), acceptor_(std::move(acceptor)), serve_(std::move(serve)) {}

  void Accept() {
    if (static_cast<size_t>(tally_.use_count()) > HttpServer::kMaxConnections) {
      return Pause("too many are open");
    }
    acceptor_.async_accept(
        [self = this->shared_from_this()](error_code error, typename Protocol::socket socket) {
          if (error) return self->Pause(error.message());
          self->serve_(std::move(socket), self->tally_);
          self->Accept();
        });
  }

 private:
  void Pause(const std::string& why) {
    log::Warn("cannot accept a connection: {}", why);
    auto timer = std::make_shared<Timer>(loop_);
    timer->Start(std::chrono::seconds(1), [timer, self = this->shared_from_this()] { self->Accept(); });
  }

  EventLoop& loop_;
  typename Protocol::acceptor acceptor_;
  Serve serve_;
  Tally tally_ = std::make_shared<Tally::element_type>();
};

}  // namespace

Status HttpServer::ListenUnix(const std::string& path, mode_t mode) {
  using Unix = asio::local::stream_protocol;
  MUSTER_ASSIGN(Fd fd, muster::ListenUnix(path, SOCK_STREAM, mode));
  const auto serve = [this](UnixStream socket, const Tally& tally) {
    std::make_shared<Connection<UnixStream>>(loop_, handler_, std::move(socket), tally)->Start();
  };
  std::make_shared<Listener<Unix>>(loop_, Unix::acceptor(loop_.context(), Unix(), fd.Release()), serve)
      ->Accept();
  return {};
}

Result<uint16_t> HttpServer::ListenTls(const HostPort& address, const TlsContext& tls, bool only_ipv6) {
  const auto serve = [this, tls](tcp::socket socket, const Tally& tally) {
    error_code ignored;
    std::ignore = socket.set_option(tcp::no_delay(true), ignored);
    std::ignore = socket.set_option(tcp::socket::keep_alive(true), ignored);
    std::make_shared<Connection<TlsStream>>(loop_, handler_, TlsStream(std::move(socket), tls.NewSession()),
                                            tally)
        ->Start();
  };
  try {
    const tcp::endpoint endpoint(asio::ip::make_address(address.host), address.port);
    tcp::acceptor acceptor(loop_.context(), endpoint.protocol());
    acceptor.set_option(tcp::acceptor::reuse_address(true));
    if (only_ipv6) acceptor.set_option(asio::ip::v6_only(true));
    acceptor.bind(endpoint);
    acceptor.listen();
    const uint16_t port = acceptor.local_endpoint().port();
    // At one connection a turn, a loop with long turns would take minutes to let a large cluster in.
    constexpr int kAcceptsPerTurn = 16;
    const auto listener = std::make_shared<Listener<tcp>>(loop_, std::move(acceptor), serve);
    for (int i = 0; i < kAcceptsPerTurn; ++i) listener->Accept();
    return port;
  } catch (const boost::system::system_error& failure) {
    return Error{ErrorCode::kFailed,
                 Format("cannot listen on {}: {}", address.Text(), failure.code().message()),
                 "set `listen` to an IP address of this host and a free port"};
  }
}

}  // namespace muster::net

#include "common/net/relay_port.h"

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/websocket/rfc6455.hpp>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/net/http_server.h"
#include "common/net/relay_filter.h"
#include "common/net/tls_stream.h"
#include "common/os/process.h"

namespace muster::net {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

struct RelayPort::State {
  static constexpr size_t kSecretBytes = 24;

  EventLoop& loop;
  TlsContext tls;
  tcp::acceptor acceptor;
  RelayTarget target;
  std::string cookie;
  // Empty once it has been used.
  std::string ticket = {};
  Millis ticket_until = {};
  Millis used_at = {};
};

// Requests are checked one by one on their way to the job. Responses go back as they are.
class RelayPort::BrowserConnection : public std::enable_shared_from_this<BrowserConnection> {
 public:
  BrowserConnection(std::shared_ptr<State> port, tcp::socket socket)
      : port_(std::move(port)),
        stream_(std::move(socket), port_->tls.NewSession()),
        deadline_(port_->loop),
        server_(port_->target.make_stream()) {}

  void Start() {
    deadline_.Start(HttpServer::kPatience, [this] { Close(); });
    stream_.Handshake(TlsStream::Side::kServer, [this, self = shared_from_this()](error_code error) {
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
    server_->Close();
  }

  void ReadHead() {
    parser_.emplace();
    parser_->header_limit(kLongestHead);
    parser_->body_limit(UINT64_MAX);
    http::async_read_header(stream_, incoming_, *parser_, Then(&BrowserConnection::OnHead));
  }

  Result<uint32_t> Admit(const RequestHead& head) {
    MUSTER_TRY(AdmitRequest(head, port_->cookie));
    if (!port_->acceptor.is_open())
      return Error{ErrorCode::kDenied, "this port has been closed",
                   "open it again from the job's page in the console"};
    port_->used_at = port_->loop.Now();
    return port_->target.admit();
  }

  void OnHead() {
    const RequestHead& head = parser_->get();
    if (!port_->ticket.empty() && head.target() == port_->ticket && port_->loop.Now() < port_->ticket_until) {
      port_->ticket.clear();
      return Answer(
          303,
          Format("Location: /\r\nSet-Cookie: {}; Path=/; Secure; HttpOnly; SameSite=Lax\r\n", port_->cookie),
          "");
    }
    const Result<uint32_t> number = Admit(head);
    if (!number.ok()) return Refuse(number.error());
    deadline_.Cancel();
    asked_to_upgrade_ = boost::beast::websocket::is_upgrade(head);
    body_left_ = parser_->content_length().value_or(0);
    if (is_connected_) return Send(HeadForJob(head, *number));
    server_->Connect(
        *number, [this, self = shared_from_this(), text = HeadForJob(head, *number)](const Status& started) {
          if (!started.ok()) return Refuse(started.error());
          is_connected_ = true;
          Receive();
          Send(text);
        });
  }

  void Send(std::string bytes) {
    server_->Send(std::move(bytes), [this, self = shared_from_this()](const Status& sent) {
      if (sent.ok()) SendBody();
    });
  }

  void SendBody() {
    if (body_left_ == 0 && !asked_to_upgrade_) return ReadHead();
    if (incoming_.size() == 0) {
      return stream_.async_read_some(incoming_.prepare(RelayStream::kMaxSendBytes),
                                     [this, self = shared_from_this()](error_code error, size_t size) {
                                       incoming_.commit(size);
                                       error ? Close() : SendBody();
                                     });
    }
    // What follows a refused upgrade is a request, with the cookies in it.
    if (body_left_ == 0 && !has_upgraded_) return Close();
    const size_t size =
        std::min({incoming_.size(), RelayStream::kMaxSendBytes, body_left_ == 0 ? SIZE_MAX : body_left_});
    std::string bytes(static_cast<const char*>(incoming_.data().data()), size);
    incoming_.consume(size);
    body_left_ -= std::min(body_left_, size);
    Send(std::move(bytes));
  }

  void Receive() {
    server_->Receive([this, self = shared_from_this()](std::string bytes) {
      const bool is_first = !std::exchange(has_output_, true);
      if (bytes.empty() && is_first) {
        is_connected_ = false;
        return Refuse(port_->target.silence);
      }
      if (bytes.empty()) return Close();
      if (is_first) has_upgraded_ = bytes.starts_with("HTTP/1.1 101");
      outgoing_ = std::move(bytes);
      asio::async_write(stream_, asio::buffer(outgoing_), Then(&BrowserConnection::Receive));
    });
  }

  void Refuse(const Error& error) { Answer(ToHttp(error.code).status, "", error.Line() + "\n"); }

  void Answer(unsigned status, const std::string& headers, const std::string& text) {
    // The job's own output may be under way.
    if (is_connected_) return Close();
    outgoing_ = Format(
        "HTTP/1.1 {} \r\n{}Content-Type: text/plain; charset=utf-8\r\nX-Content-Type-Options: nosniff\r\n"
        "Content-Length: {}\r\nConnection: close\r\n\r\n{}",
        status, headers, text.size(), text);
    asio::async_write(stream_, asio::buffer(outgoing_), Then(&BrowserConnection::Close));
  }

  const std::shared_ptr<State> port_;
  TlsStream stream_;
  Timer deadline_;
  std::unique_ptr<RelayStream> server_;
  boost::beast::flat_buffer incoming_;
  std::optional<http::request_parser<http::empty_body>> parser_;
  std::string outgoing_;
  size_t body_left_ = 0;
  bool is_connected_ = false;
  bool has_output_ = false;
  bool asked_to_upgrade_ = false;
  bool has_upgraded_ = false;
};

void RelayPort::Accept(const std::shared_ptr<State>& state) {
  constexpr int64_t kMaxConnections = 64;
  state->acceptor.async_accept([state](error_code error, tcp::socket socket) {
    if (!state->acceptor.is_open()) return;
    if (error) {
      const auto timer = std::make_shared<Timer>(state->loop);
      return timer->Start(std::chrono::seconds(1), [timer, state] { Accept(state); });
    }
    std::ignore = socket.set_option(tcp::no_delay(true), error);
    std::ignore = socket.set_option(tcp::socket::keep_alive(true), error);
    // Each connection holds the state.
    if (state.use_count() <= kMaxConnections)
      std::make_shared<BrowserConnection>(state, std::move(socket))->Start();
    Accept(state);
  });
}

Result<std::unique_ptr<RelayPort>> RelayPort::Listen(EventLoop& loop, const TlsContext& tls,
                                                     const HostPort& address, RelayTarget target) {
  try {
    tcp::acceptor acceptor(loop.context(), tcp::endpoint(asio::ip::make_address(address.host), address.port));
    const auto state = std::make_shared<State>(
        State{loop, tls, std::move(acceptor), std::move(target),
              Format("{}{}={}", kRelayCookiePrefix, address.port, Hex(RandomBytes(State::kSecretBytes)))});
    Accept(state);
    return std::unique_ptr<RelayPort>(new RelayPort(state));
  } catch (const boost::system::system_error& failure) {
    return Error{ErrorCode::kFailed,
                 Format("cannot listen on {}: {}", address.Text(), failure.code().message())};
  }
}

RelayPort::~RelayPort() {
  error_code ignored;
  std::ignore = state_->acceptor.close(ignored);
}

std::string RelayPort::NewTicket() {
  state_->used_at = state_->loop.Now();
  state_->ticket_until = state_->used_at + std::chrono::minutes(1);
  return state_->ticket = "/.muster/" + Hex(RandomBytes(State::kSecretBytes));
}

Millis RelayPort::used_at() const { return state_->used_at; }

}  // namespace muster::net

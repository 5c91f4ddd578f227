#include "common/net/http_client.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <poll.h>

#include <array>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "common/base/format.h"
#include "common/net/event_loop.h"
#include "common/net/openssl.h"
#include "common/os/process.h"
#include "common/os/unix_socket.h"

namespace muster::net {
namespace {

namespace http = boost::beast::http;

struct Patience {
  Millis deadline;
  int interrupt_fd = -1;
};

Status Await(int fd, short events, const Patience& patience) {
  std::array<pollfd, 2> watched = {{{fd, events, 0}, {patience.interrupt_fd, POLLIN, 0}}};
  const auto left = [&] {
    return static_cast<int>(std::max(patience.deadline - MonotonicNow(), Millis(0)).count());
  };
  if (TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), left())) <= 0) {
    return Error{ErrorCode::kUnavailable, "no answer in time"};
  }
  if (watched[1].revents != 0) return Error{ErrorCode::kInterrupted, "interrupted"};
  return {};
}

Result<Fd> Connect(const addrinfo& address, const Patience& patience) {
  Fd fd(socket(address.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  int failure = connect(fd.get(), address.ai_addr, address.ai_addrlen) == 0 ? 0 : errno;
  if (failure == EINPROGRESS) {
    MUSTER_TRY(Await(fd.get(), POLLOUT, patience));
    socklen_t size = sizeof(failure);
    getsockopt(fd.get(), SOL_SOCKET, SO_ERROR, &failure, &size);
  }
  if (failure != 0) return Error{ErrorCode::kUnavailable, strerror(failure)};
  const int on = 1;
  setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  // A host that has died closes nothing, and some calls may take hours.
  constexpr int kProbeSeconds = 5;
  constexpr int kDeadAfterMillis = 30'000;
  setsockopt(fd.get(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
  for (const int option : {TCP_KEEPIDLE, TCP_KEEPINTVL})
    setsockopt(fd.get(), IPPROTO_TCP, option, &kProbeSeconds, sizeof(int));
  setsockopt(fd.get(), IPPROTO_TCP, TCP_USER_TIMEOUT, &kDeadAfterMillis, sizeof(int));
  return fd;
}

Result<Fd> Connect(const HostPort& server, const Patience& patience) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int failure = getaddrinfo(server.host.c_str(), std::to_string(server.port).c_str(), &hints, &first);
  if (failure != 0) return Error{ErrorCode::kUnavailable, gai_strerror(failure)};
  const Owned<addrinfo, freeaddrinfo> owner(first);
  for (const addrinfo* address = first;; address = address->ai_next) {
    auto fd = Connect(*address, patience);
    if (fd.ok() || address->ai_next == nullptr) return fd;
  }
}

}  // namespace

class HttpClient::Stream {
 public:
  Stream(Fd fd, std::string host) : fd_(std::move(fd)), host_(std::move(host)) {}

  Status Secure(const TlsContext& tls, const Patience& patience) {
    session_.reset(tls.NewSession());
    SSL_set_fd(session_.get(), fd_.get());
    if (Retry([&] { return SSL_connect(session_.get()); }, POLLIN, patience).ok()) return {};
    return HandshakeError(session_.get(), host_);
  }

  Status Write(std::string_view bytes, const Patience& patience) {
    const auto attempt = [&]() -> ssize_t {
      if (session_) return SSL_write(session_.get(), bytes.data(), static_cast<int>(bytes.size()));
      return send(fd_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    };
    while (!bytes.empty()) {
      MUSTER_ASSIGN(const size_t size, Retry(attempt, POLLOUT, patience));
      bytes.remove_prefix(size);
    }
    return {};
  }

  Status ReadMore(std::string& into, const Patience& patience) {
    std::array<char, 65536> buffer;
    const auto attempt = [&]() -> ssize_t {
      if (session_) return SSL_read(session_.get(), buffer.data(), buffer.size());
      return recv(fd_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    };
    MUSTER_ASSIGN(const size_t size, Retry(attempt, POLLIN, patience));
    into.append(buffer.data(), size);
    return {};
  }

  [[nodiscard]] int fd() const { return fd_.get(); }
  [[nodiscard]] const std::string& host() const { return host_; }

 private:
  Result<size_t> Retry(const std::function<ssize_t()>& attempt, short events, const Patience& patience) {
    while (true) {
      if (session_) ERR_clear_error();
      const ssize_t result = attempt();
      if (result > 0) return static_cast<size_t>(result);
      bool blocked = result < 0 && errno == EAGAIN;
      if (session_) {
        const int need = SSL_get_error(session_.get(), static_cast<int>(result));
        blocked = need == SSL_ERROR_WANT_READ || need == SSL_ERROR_WANT_WRITE;
        events = need == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
      }
      if (!blocked) return Error{ErrorCode::kUnavailable, "the connection was closed"};
      MUSTER_TRY(Await(fd_.get(), events, patience));
    }
  }

  Fd fd_;
  std::string host_;
  Owned<SSL, SSL_free> session_;
};

HttpClient::HttpClient(std::unique_ptr<Stream> stream) : stream_(std::move(stream)) {}
HttpClient::HttpClient(HttpClient&& other) noexcept = default;
HttpClient& HttpClient::operator=(HttpClient&& other) noexcept = default;
HttpClient::~HttpClient() = default;

Result<HttpClient> HttpClient::ConnectUnix(const std::string& path) {
  MUSTER_ASSIGN(Fd fd, muster::ConnectUnix(path, SOCK_STREAM));
  return HttpClient(std::make_unique<Stream>(std::move(fd), "localhost"));
}

Result<HttpClient> HttpClient::ConnectTls(const HostPort& server, const TlsContext& tls, Millis timeout) {
  const Patience patience{MonotonicNow() + timeout};
  auto fd = Connect(server, patience);
  if (!fd.ok()) return fd.error().At("cannot connect to " + server.Text());
  auto stream = std::make_unique<Stream>(std::move(*fd), server.Text());
  MUSTER_TRY(stream->Secure(tls, patience));
  return HttpClient(std::move(stream));
}

Result<HttpResponse> HttpClient::Send(const HttpRequest& request, Millis timeout, int interrupt_fd) {
  const Patience patience{MonotonicNow() + timeout, interrupt_fd};
  const std::string authorization =
      request.authorization.empty() ? "" : "Authorization: " + request.authorization + "\r\n";
  MUSTER_TRY(stream_->Write(
      Format("{} {} HTTP/1.1\r\nHost: {}\r\nContent-Type: {}\r\nContent-Length: {}\r\n{}\r\n", request.method,
             request.target, stream_->host(), request.content_type, request.body.size(), authorization) +
          request.body,
      patience));
  http::response_parser<http::string_body> parser;
  parser.body_limit(kMaxResponseBytes);
  parser.eager(true);
  std::string unparsed;
  while (!parser.is_done()) {
    MUSTER_TRY(stream_->ReadMore(unparsed, patience));
    boost::system::error_code error;
    unparsed.erase(0, parser.put(boost::asio::buffer(unparsed), error));
    if (error && error != http::error::need_more) {
      return Error{ErrorCode::kFailed, "bad answer: " + error.message()};
    }
  }
  auto& response = parser.get();
  return HttpResponse{response.result_int(), std::string(response[http::field::content_type]),
                      std::move(response.body())};
}

bool HttpClient::Usable() const { return !AwaitReadable(stream_->fd(), Millis(0)); }

}  // namespace muster::net

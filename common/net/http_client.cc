#include "common/net/http_client.h"

#include <sys/socket.h>

#include <array>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "common/base/format.h"
#include "common/os/process.h"
#include "common/os/unix_socket.h"

namespace muster::net {

namespace http = boost::beast::http;

Result<HttpClient> HttpClient::ConnectUnix(const std::string& path) {
  MUSTER_ASSIGN(Fd fd, muster::ConnectUnix(path, SOCK_STREAM));
  return HttpClient(Stream(std::move(fd)), "localhost");
}

Result<HttpClient> HttpClient::ConnectTls(const HostPort& server, const TlsContext& tls,
                                          const Patience& patience) {
  MUSTER_ASSIGN(Stream stream, Stream::ConnectTls(server, tls, patience));
  return HttpClient(std::move(stream), server.Text());
}

Result<HttpResponse> HttpClient::Send(const HttpRequest& request, const Patience& patience) {
  const std::string authorization =
      request.authorization.empty() ? "" : "Authorization: " + request.authorization + "\r\n";
  MUSTER_TRY(stream_.Write(
      Format("{} {} HTTP/1.1\r\nHost: {}\r\nContent-Type: {}\r\nContent-Length: {}\r\n{}\r\n", request.method,
             request.target, host_, request.content_type, request.body.size(), authorization) +
          request.body,
      patience));
  http::response_parser<http::string_body> parser;
  parser.body_limit(kMaxResponseBytes);
  parser.eager(true);
  std::string unparsed;
  while (!parser.is_done()) {
    std::array<char, 65536> buffer;
    MUSTER_ASSIGN(const size_t size, stream_.ReadSome(buffer.data(), buffer.size(), patience));
    unparsed.append(buffer.data(), size);
    boost::system::error_code error;
    unparsed.erase(0, parser.put(boost::asio::buffer(unparsed), error));
    if (error && error != http::error::need_more) {
      return Error{ErrorCode::kFailed, "bad answer: " + error.message()};
    }
  }
  auto& response = parser.get();
  return HttpResponse{.status = response.result_int(),
                      .content_type = std::string(response[http::field::content_type]),
                      .body = std::move(response.body()),
                      .schedulers = std::string(response[kSchedulersHeader])};
}

bool HttpClient::Usable() const { return !AwaitReadable(stream_.fd(), Millis(0)); }

}  // namespace muster::net

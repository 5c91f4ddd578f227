// One HTTP/1.1 connection, used by blocking calls.
#pragma once

#include "common/net/http.h"
#include "common/net/stream.h"

namespace muster::net {

class HttpClient {
 public:
  static constexpr size_t kMaxResponseBytes = size_t{256} << 20;

  // Fails with kUnavailable if nobody listens at `path`.
  static Result<HttpClient> ConnectUnix(const std::string& path);
  // Fails with kUnavailable if `server` cannot be reached in time, and with kDenied if it is not trusted.
  static Result<HttpClient> ConnectTls(const HostPort& server, const TlsContext& tls,
                                       const Patience& patience);

  // Sends `request` and waits for the response. Fails with kUnavailable if the connection breaks. After a
  // failure the server may still have acted on the request, and this client must not be used again.
  Result<HttpResponse> Send(const HttpRequest& request, const Patience& patience);
  // False once the server has closed the connection.
  [[nodiscard]] bool Usable() const;
  [[nodiscard]] int fd() const { return stream_.fd(); }

 private:
  HttpClient(Stream stream, std::string host) : stream_(std::move(stream)), host_(std::move(host)) {}

  Stream stream_;
  std::string host_;
};

}  // namespace muster::net

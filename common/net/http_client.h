// One HTTP/1.1 connection, used by blocking calls.
#pragma once

#include <memory>

#include "common/base/units.h"
#include "common/net/address.h"
#include "common/net/http.h"
#include "common/net/tls.h"

namespace muster::net {

class HttpClient {
 public:
  static constexpr size_t kMaxResponseBytes = size_t{256} << 20;

  // Fails with kUnavailable if nobody listens at `path`.
  static Result<HttpClient> ConnectUnix(const std::string& path);
  // Fails with kUnavailable if `server` cannot be reached in time, and with kDenied if it is not trusted.
  static Result<HttpClient> ConnectTls(const HostPort& server, const TlsContext& tls, Millis timeout);

  HttpClient(HttpClient&& other) noexcept;
  HttpClient& operator=(HttpClient&& other) noexcept;
  ~HttpClient();

  // Sends `request` and waits for the response. Fails with kInterrupted once `interrupt_fd` (-1 for none) is
  // readable, and with kUnavailable if the connection breaks or `timeout` passes. After a failure the server
  // may still have acted on the request, and this client must not be used again.
  Result<HttpResponse> Send(const HttpRequest& request, Millis timeout, int interrupt_fd = -1);
  // False once the server has closed the connection.
  [[nodiscard]] bool Usable() const;

 private:
  class Stream;
  explicit HttpClient(std::unique_ptr<Stream> stream);

  std::unique_ptr<Stream> stream_;
};

}  // namespace muster::net

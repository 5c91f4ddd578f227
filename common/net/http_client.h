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

  // kUnavailable if nobody answers there.
  static Result<HttpClient> ConnectUnix(const std::string& path);
  static Result<HttpClient> ConnectTls(const HostPort& server, const TlsContext& tls, Millis timeout);

  HttpClient(HttpClient&& other) noexcept;
  HttpClient& operator=(HttpClient&& other) noexcept;
  ~HttpClient();

  // kInterrupted as soon as `interrupt_fd`, unless it is -1, is readable; kUnavailable if the connection
  // breaks or the time is up. The request may have had its effect even so, and the client is spent.
  Result<HttpResponse> Send(const HttpRequest& request, Millis timeout, int interrupt_fd = -1);
  // False once the server has closed the connection.
  [[nodiscard]] bool Usable() const;

 private:
  class Stream;
  explicit HttpClient(std::unique_ptr<Stream> stream);

  std::unique_ptr<Stream> stream_;
};

}  // namespace muster::net

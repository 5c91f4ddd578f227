// HTTP requests and responses, and the mapping between ErrorCode and HTTP status.
#pragma once

#include <string>
#include <string_view>

#include "common/base/result.h"

namespace muster::net {

inline constexpr std::string_view kProtobufType = "application/x-protobuf";
// In a cluster with standbys, the API's answers have this header. It lists the addresses of all schedulers,
// with commas, the leader's first.
inline constexpr const char* kSchedulersHeader = "Muster-Schedulers";
// A GET of this path has the status 200 from the leader, and 503 from a standby.
inline constexpr const char* kLeaderTarget = "/leader";

struct HttpRequest {
  std::string method = "POST";
  // The URL's path and query.
  std::string target;
  std::string content_type;
  std::string authorization;
  std::string body;
  // The Host and Origin headers. HttpServer fills them in; HttpClient ignores them.
  std::string host = {};
  std::string origin = {};
  // For HttpHandler::Admit: how long the body will be at most.
  uint64_t body_bytes = 0;
};

struct HttpResponse {
  unsigned status = 200;
  std::string content_type;
  std::string body;
  // Extra header lines for HttpServer to send, each ending in CRLF.
  std::string headers = {};
  // The value of kSchedulersHeader, if any.
  std::string schedulers = {};
};

// How the API reports an ErrorCode: as an HTTP status, and as a name such as "NOT_FOUND".
struct HttpError {
  ErrorCode code;
  unsigned status;
  std::string_view name;
};

// ToHttp and FromHttp treat a code or status that has no counterpart as kFailed, status 500.
HttpError ToHttp(ErrorCode code);
ErrorCode FromHttp(unsigned status);

}  // namespace muster::net

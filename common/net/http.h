#pragma once

#include <string>
#include <string_view>

#include "common/base/result.h"

namespace muster::net {

inline constexpr std::string_view kProtobufType = "application/x-protobuf";

struct HttpRequest {
  std::string method = "POST";
  std::string target;
  std::string content_type;
  std::string authorization;
  std::string body;
  // As a server got them.
  std::string host = {};
  std::string origin = {};
};

struct HttpResponse {
  unsigned status = 200;
  std::string content_type;
  std::string body;
  // Further lines for a server to send, each with its CRLF.
  std::string headers = {};
};

struct HttpError {
  ErrorCode code;
  unsigned status;
  std::string_view name;
};

HttpError ToHttp(ErrorCode code);
ErrorCode FromHttp(unsigned status);

}  // namespace muster::net

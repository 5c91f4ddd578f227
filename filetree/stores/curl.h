// Blocking HTTP requests through libcurl, which is loaded at the first one. Thread-safe.
#pragma once

#include <string>
#include <vector>

#include "common/base/result.h"

namespace muster::stores {

struct WebRequest {
  std::string method = "GET";
  std::string url;
  std::string_view body = {};
  std::vector<std::string> headers = {};
  // These three are optional. Without a proxy, libcurl looks at this process's variables.
  std::string proxy = {};
  std::string no_proxy = {};
  std::string ca_file = {};
};

struct WebResponse {
  long status = 0;
  std::string body;
};

// Any status is a response. Fails with kUnavailable if there is none, or if it is over 16 MiB.
Result<WebResponse> Perform(const WebRequest& request);

}  // namespace muster::stores

#include "scheduler/web/pages.h"

#include <map>

#include "common/base/format.h"

namespace muster::web {
namespace {

// No script but the console's own can run, whatever a job has printed, and nothing comes from elsewhere.
constexpr const char* kPageHeaders =
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'{}; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'\r\n"
    "Referrer-Policy: same-origin\r\nCache-Control: no-cache\r\n";

}  // namespace

std::optional<net::HttpResponse> FindPage(std::string_view target, std::string_view other_origins) {
  static const std::map<std::string_view, std::string_view> files = {
#include "scheduler/web/console.inc"
  };
  static const std::map<std::string_view, std::string> types = {
      {".css", "text/css"}, {".html", "text/html"}, {".js", "text/javascript"}, {".svg", "image/svg+xml"}};
  target = target.substr(0, target.find('?'));
  const auto file = files.find(target.size() > 1 ? target.substr(1) : "index.html");
  if (file == files.end()) return std::nullopt;
  const auto type = types.find(file->first.substr(std::min(file->first.rfind('.'), file->first.size())));
  if (type == types.end()) return std::nullopt;
  return net::HttpResponse{.content_type = type->second + "; charset=utf-8",
                           .body = std::string(file->second),
                           .headers = Format(kPageHeaders, other_origins)};
}

}  // namespace muster::web

#include "common/net/relay_filter.h"

#include <openssl/crypto.h>

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"

namespace muster::net {
namespace {

using boost::beast::http::field;

std::string OriginOf(const RequestHead& head) { return "https://" + std::string(head[field::host]); }

std::vector<std::string> CookiesOf(const RequestHead& head) {
  const std::string line(head[field::cookie]);
  std::vector<std::string> cookies;
  for (const std::string_view each : Split(line, ';')) {
    if (!Trim(each).empty()) cookies.emplace_back(Trim(each));
  }
  return cookies;
}

}  // namespace

Status AdmitRequest(const RequestHead& head, const std::string& cookie) {
  const auto is_own = [&](const std::string& each) {
    return each.size() == cookie.size() && CRYPTO_memcmp(each.data(), cookie.data(), each.size()) == 0;
  };
  if (std::ranges::none_of(CookiesOf(head), is_own))
    return Error{ErrorCode::kDenied, "this browser is not signed in to this port",
                 "open it from the job's page in the console"};
  const bool is_foreign = head["Sec-Fetch-Site"] == "same-site" || head["Sec-Fetch-Site"] == "cross-site";
  if ((head.count(field::origin) != 0 && head[field::origin] != OriginOf(head)) ||
      (is_foreign && head["Sec-Fetch-Dest"] != "document"))
    return Error{ErrorCode::kDenied, "the request comes from a page of another site"};
  // It would stay in the browser, and see the pages of the next job that gets this port.
  if (head.count("Service-Worker") != 0)
    return Error{ErrorCode::kDenied, "a job cannot install a service worker"};
  if (head.count(field::transfer_encoding) != 0)
    return Invalid("a request's body needs a Content-Length here", "use `muster forward`");
  return {};
}

std::string HeadForJob(RequestHead head, uint32_t port) {
  const std::string origin = OriginOf(head);
  const std::string local = Format("localhost:{}", port);
  for (const field name : {field::origin, field::referer}) {
    const std::string value(head[name]);
    if (value == origin || value.starts_with(origin + "/"))
      head.set(name, "http://" + local + value.substr(origin.size()));
  }
  head.set(field::host, local);
  std::vector<std::string> cookies = CookiesOf(head);
  std::erase_if(cookies, [](const std::string& each) { return each.starts_with(kRelayCookiePrefix); });
  head.erase(field::cookie);
  if (!cookies.empty()) head.set(field::cookie, Join(cookies, "; "));
  std::string text =
      Format("{} {} HTTP/1.1\r\n", std::string(head.method_string()), std::string(head.target()));
  for (const auto& line : head)
    text += Format("{}: {}\r\n", std::string(line.name_string()), std::string(line.value()));
  return text + "\r\n";
}

}  // namespace muster::net

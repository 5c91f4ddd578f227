#include "scheduler/config/notify_settings.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/config/config_file.h"
#include "jobspec/model/notify.h"

namespace muster::scheduler {
namespace {

constexpr std::string_view kInAuthority = "abcdefghijklmnopqrstuvwxyz0123456789-_.:[]";

bool IsAuthority(std::string_view text) {
  return !text.empty() && text.find_first_not_of(kInAuthority) == std::string_view::npos;
}

Result<std::string> ParseSmtp(const std::string& text) {
  std::string url = Lower(text.find("://") == std::string::npos ? "smtp://" + text : text);
  if ((url.starts_with("smtp://") || url.starts_with("smtps://")) &&
      IsAuthority(url.substr(url.find("://") + 3)))
    return url;
  return Invalid("that is no mail server",
                 "write smtp://HOST:PORT or smtps://HOST:PORT; a password goes in login_file");
}

Result<std::string> ParseAddress(const std::string& text) {
  MUSTER_TRY(jobspec::CheckMailAddress(text));
  return text;
}

Result<std::vector<std::string>> ParseWebhookHost(const std::string& text) {
  if (IsAuthority(Lower(text).substr(text.starts_with("*.") ? 2 : 0))) return std::vector{Lower(text)};
  return Invalid(Quoted(text) + " is no host", "write HOST, HOST:PORT or '*.DOMAIN', without https://");
}

}  // namespace

Status ReadNotifyConfig(const YamlNode& node, NotifyConfig& config) {
  MUSTER_TRY(ReadKeys(node, std::vector{ParsedKey("smtp", config.smtp, ParseSmtp),
                                        ParsedKey("from", config.from, ParseAddress),
                                        PathKey("login_file", config.login_file),
                                        ParsedKey("mail_domain", config.mail_domain, ParseAddress),
                                        ListKey("webhook_hosts", config.webhook_hosts, ParseWebhookHost)}));
  if (config.smtp.empty() || config.from.find('@') != std::string::npos) return {};
  return Invalid("mail needs a sender", "add `from: muster@DOMAIN`");
}

Status CheckWebhook(const NotifyConfig& config, const std::string& url) {
  constexpr size_t kLongest = 2000;
  const std::string lower = Lower(url);
  const size_t start = lower.find("://") + 3;
  const bool is_plain = url.size() <= kLongest && std::ranges::all_of(url, [](char c) {
                          return c > ' ' && c <= '~' && c != '"' && c != '\\';
                        });
  const bool is_http = is_plain && (lower.starts_with("https://") || lower.starts_with("http://"));
  const std::string authority = is_http ? lower.substr(start, lower.find_first_of("/?#", start) - start) : "";
  if (!IsAuthority(authority))
    return Invalid("that is no web address", "write https://HOST/PATH, without a user, spaces or quotes");
  const auto allows = [&](const std::string& host) {
    return host.starts_with('*') ? authority.ends_with(host.substr(1)) : authority == host;
  };
  if (std::ranges::any_of(config.webhook_hosts, allows)) return {};
  return Error{ErrorCode::kDenied, "webhooks may not go to " + authority,
               config.webhook_hosts.empty() ? "an administrator can add it to notify.webhook_hosts"
                                            : "this cluster allows " + Join(config.webhook_hosts, ", ")};
}

}  // namespace muster::scheduler

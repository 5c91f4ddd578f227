// The configuration of the mail and webhooks by which users are told of their own jobs.
#pragma once

#include <string>
#include <vector>

#include "common/base/result.h"

namespace muster {
struct YamlNode;
}

namespace muster::scheduler {

struct NotifyConfig {
  // smtp://HOST[:PORT] or smtps://HOST[:PORT]. Empty: there is no mail.
  std::string smtp;
  std::string from;
  // A netrc file with the server's login.
  std::string login_file;
  // For users who have set no address.
  std::string mail_domain;
  // HOST, HOST:PORT or *.DOMAIN, in lower case.
  std::vector<std::string> webhook_hosts;
};

Status ReadNotifyConfig(const YamlNode& node, NotifyConfig& config);
// Fails unless `url` is a web address on one of the configured hosts.
Status CheckWebhook(const NotifyConfig& config, const std::string& url);

}  // namespace muster::scheduler

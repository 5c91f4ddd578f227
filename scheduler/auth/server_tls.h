// The certificates that the scheduler presents: one from the cluster's authority, and the site's own if there
// is one. Both are renewed while the scheduler runs.
#pragma once

#include <memory>
#include <string>

#include "common/net/executor.h"
#include "common/net/tls.h"
#include "scheduler/config/config.h"

namespace muster::scheduler {

class ServerTls {
 public:
  // `address` is one more at which this host is reached, or empty.
  static Result<std::unique_ptr<ServerTls>> Make(net::Executor& loop, const Config& config,
                                                 net::Credential authority, const std::string& address = "");

  ServerTls(net::Executor& loop, const Config& config, net::Credential authority, net::TlsContext context);

  [[nodiscard]] const net::TlsContext& context() const { return context_; }

 private:
  Status RenewOwn();
  Status ReadSite();
  void RefreshLater();

  const TlsSettings settings_;
  const net::Credential authority_;
  std::vector<std::string> names_;
  net::TlsContext context_;
  net::Timer timer_;
  net::Credential own_;
  net::Credential site_;
  std::string last_error_;
};

}  // namespace muster::scheduler

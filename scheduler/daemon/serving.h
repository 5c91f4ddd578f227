// What a scheduler that leads consists of, alone or with standbys, and how it listens.
#pragma once

#include "scheduler/api/router.h"
#include "scheduler/auth/server_tls.h"
#include "scheduler/daemon/scheduler.h"
#include "scheduler/gateway/gateway.h"
#include "scheduler/recovery/stamps.h"

namespace muster::scheduler {

// Has `http` listen on the configuration's address and socket. Returns the port.
Result<uint16_t> Listen(net::HttpServer& http, const Config& config, const ServerTls& tls);
// The configuration that is to be in force. Commits it first, if the store is to have it.
Result<Config> SettleConfig(const Config& own, store::Store& store, bool has_standbys);
store::Upgrade UpgradeFor(const Config& config);

// It must live until the process ends.
class Serving {
 public:
  // `leader` is null without standbys.
  Serving(net::EventLoop& loop, Config config, store::Store& store, DiskGuard& disk, core::Snapshot snapshot,
          const net::Credential& authority, replication::Leader* leader);

  // Call it before the router gets a request.
  Status Start(const ServerTls& tls, uint16_t port);
  // All that anybody has heard of is on disk, so there is little to wind down.
  void Stop() { scheduler_.utilization.Save(); }

  Router& router() { return router_; }

 private:
  net::EventLoop& loop_;
  Config config_;
  Engine engine_;
  Stamper stamper_;
  Scheduler scheduler_;
  Router router_;
  const replication::Leader* leader_;
  std::optional<Gateway> gateway_;
};

}  // namespace muster::scheduler

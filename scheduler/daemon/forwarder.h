// Passes the requests that reach a standby on to the leader, each on a thread of its own. Use it on the event
// loop's thread. It must live until the process ends.
#pragma once

#include "common/net/http_client.h"
#include "common/net/http_server.h"
#include "proto/sharing_api.pb.h"
#include "scheduler/replication/membership.h"
#include "scheduler/replication/standing.h"

namespace muster::scheduler {

class Forwarder {
 public:
  // `tls` has a scheduler's certificate, with which the leader takes this host's word for its local users.
  Forwarder(net::EventLoop& loop, const Config& config, const pb::Membership& membership,
            const replication::Standing& standing, net::TlsContext tls)
      : loop_(loop), config_(config), membership_(membership), standing_(standing), tls_(std::move(tls)) {}

  // `caller` is any name for whoever sent it, by which the number of requests under way is limited.
  void Forward(const std::string& caller, std::optional<uid_t> uid, net::HttpRequest request,
               net::Respond respond);
  // Has the leader load this host's configuration, if that has been edited, as soon as there is a leader.
  void OfferEditedConfig();

 private:
  // These two block.
  Result<net::HttpResponse> Send(std::optional<uid_t> uid, net::HttpRequest request);
  Result<net::HttpResponse> SendReload(uid_t uid, net::HttpRequest request);
  [[nodiscard]] Error NoLeader() const;

  net::EventLoop& loop_;
  const Config& config_;
  const pb::Membership& membership_;
  const replication::Standing& standing_;
  const net::TlsContext tls_;
  std::map<std::string, int> under_way_;
  std::mutex mutex_;
  // By the leader that they lead to.
  std::multimap<std::string, net::HttpClient> idle_;
};

}  // namespace muster::scheduler

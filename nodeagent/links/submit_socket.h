// On a submit host: the API on a Unix socket. The agent passes each request on, and vouches for the user that
// the kernel names.
#pragma once

#include <map>

#include "common/net/http_client.h"
#include "common/net/http_server.h"
#include "nodeagent/links/link.h"

namespace muster::agent {

// It must live until the process ends.
class SubmitSocket : public net::HttpHandler {
 public:
  SubmitSocket(net::EventLoop& loop, Link::Route route)
      : loop_(loop), route_(std::move(route)), server_(loop, *this) {}

  // Only the first call that succeeds does anything.
  Status Listen(const std::string& path);

  Status Admit(const net::Peer& peer, const net::HttpRequest& head) override;
  void Handle(const net::Peer& peer, net::HttpRequest request, net::Respond respond) override;
  void Connect(const net::Peer& /*peer*/, const net::HttpRequest& /*head*/,
               std::shared_ptr<net::Channel> /*channel*/) override {}
  net::HttpResponse Refusal(const net::HttpRequest& head, const Error& error) override;

 private:
  net::EventLoop& loop_;
  Link::Route route_;
  net::HttpServer server_;
  bool listening_ = false;
  std::vector<std::shared_ptr<net::HttpClient>> idle_;
  // Each request under way has a thread.
  std::map<uid_t, int> under_way_;
};

}  // namespace muster::agent

// Serves the scheduler's API on a Unix socket of a submit host. The agent forwards each request, and vouches
// for the user that the kernel reports as the socket's peer.
#pragma once

#include <atomic>
#include <map>

#include "common/net/http_client.h"
#include "common/net/http_server.h"
#include "nodeagent/links/link.h"

namespace muster::agent {

// A SubmitSocket must live until the process ends.
class SubmitSocket : public net::HttpHandler {
 public:
  SubmitSocket(net::EventLoop& loop, Link::Route route)
      : loop_(loop), route_(std::move(route)), server_(loop, *this) {}

  // Starts to listen at `path`. After one success, further calls do nothing.
  Status Listen(const std::string& path);
  // Ends the requests that are under way, which their clients then send again.
  void OnNewLeader();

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
  // Counts the calls of OnNewLeader.
  std::atomic<uint64_t> leaders_ = 0;
  // Open connections to the scheduler, for reuse.
  std::vector<std::shared_ptr<net::HttpClient>> idle_;
  // The number of requests in flight for each user. Each such request has a thread.
  std::map<uid_t, int> under_way_;
};

}  // namespace muster::agent

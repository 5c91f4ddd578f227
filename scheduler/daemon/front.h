// Takes the connections of a scheduler with standbys. Until the scheduler leads, it passes requests on to the
// leader and sends agents there. From then on it hands them to the router, and holds back each answer until
// the term is known to have lasted. Use it on the event loop's thread.
#pragma once

#include "scheduler/api/router.h"
#include "scheduler/daemon/forwarder.h"

namespace muster::scheduler {

class Front : public net::HttpHandler {
 public:
  Front(net::Executor& loop, const Config& config, const pb::Membership& membership,
        const replication::Standing& standing, const store::Store& store, Forwarder& forwarder);

  void Lead(replication::Leader& leader, Router& router);

  Status Admit(const net::Peer& peer, const net::HttpRequest& head) override;
  void Handle(const net::Peer& peer, net::HttpRequest request, net::Respond respond) override;
  void Connect(const net::Peer& peer, const net::HttpRequest& head,
               std::shared_ptr<net::Channel> channel) override;
  net::HttpResponse Refusal(const net::HttpRequest& head, const Error& error) override;

 private:
  // What a standby answers by itself.
  [[nodiscard]] std::optional<net::HttpResponse> OwnAnswer(const net::HttpRequest& head) const;
  // The user of a token that the store has, else empty. Only the leader decides what the token is worth.
  [[nodiscard]] std::string HolderOf(const net::HttpRequest& head) const;
  [[nodiscard]] pb::SchedulerMessage News() const;
  void TellWatchers();

  const Config& config_;
  const pb::Membership& membership_;
  const replication::Standing& standing_;
  const store::Store& store_;
  std::string authority_certificate_;
  Forwarder& forwarder_;
  replication::Leader* leader_ = nullptr;
  Router* router_ = nullptr;
  // The URLs of all schedulers, with spaces; and their addresses as kSchedulersHeader has them.
  std::string origins_;
  std::string addresses_;
  // By node.
  std::map<std::string, std::shared_ptr<net::Channel>> watchers_;
  net::Timer reminder_;
};

}  // namespace muster::scheduler

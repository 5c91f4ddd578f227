// This node's connections for blobs, to other nodes and to the scheduler, and what it needs to trust them.
// The calls block, and are thread-safe.
#pragma once

#include <list>
#include <map>
#include <mutex>

#include "apiclient/client.h"
#include "nodeagent/enrol/identity.h"
#include "proto/peers.pb.h"

namespace muster::agent {

// A ticket, and what it says.
struct Pass {
  pb::Ticket ticket;
  pb::Grant grant;
};

class PeerLinks {
 public:
  struct Trust {
    std::string authority;
    std::string key_sha256;
    net::TlsContext between_nodes;
    client::Endpoint scheduler;
  };

  // Call both before anything else, and again when they change.
  Status SetIdentity(const Identity& identity, const Config& config);
  void SetUptime(Millis uptime);

  [[nodiscard]] std::shared_ptr<const Trust> trust() const;
  [[nodiscard]] bool IsSelf(const pb::BlobPeer& peer) const {
    return peer.key_sha256() == trust()->key_sha256;
  }
  // Fails unless the ticket is valid, and lets the node with this key present it.
  [[nodiscard]] Result<Pass> Check(const pb::Ticket& ticket, const std::string& key_sha256) const;

  // Sends `request`, which must have no ticket of its own. An error in the reply is the caller's to look at.
  Result<pb::PeerReply> Ask(const pb::BlobPeer& peer, const pb::Ticket& ticket,
                            const pb::PeerRequest& request, const net::Patience& patience);
  // A peer that has been dead, slow or wrong is shunned for a minute.
  void Shun(const pb::BlobPeer& peer);
  [[nodiscard]] bool IsShunned(const pb::BlobPeer& peer) const;

  template <typename Response>
  Result<Response> CallScheduler(std::string_view method, const google::protobuf::MessageLite& request) {
    client::Client client = TakeClient();
    auto response = client.Call<Response>(method, request);
    const std::scoped_lock lock(mutex_);
    idle_clients_.push_back(std::move(client));
    return response;
  }

  // Closes the connections that nobody is using.
  void CloseIdle();

 private:
  struct Connection {
    std::string key_sha256;
    net::Stream stream;
    // Of the last ticket that it has carried.
    std::string signature = {};
  };

  Result<Connection> TakeConnection(const pb::BlobPeer& peer, const net::Patience& patience);
  client::Client TakeClient();

  mutable std::mutex mutex_;
  std::shared_ptr<const Trust> trust_;
  // The cluster's uptime, less this host's monotonic time.
  Millis uptime_offset_{};
  std::list<Connection> idle_;
  std::vector<client::Client> idle_clients_;
  std::map<std::string, Millis> shunned_until_;
};

}  // namespace muster::agent

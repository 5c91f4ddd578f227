#include "nodeagent/peers/peer_links.h"

#include "common/base/text.h"
#include "common/net/event_loop.h"
#include "common/os/process.h"
#include "filetree/saves/tickets.h"

namespace muster::agent {

Status PeerLinks::SetIdentity(const Identity& identity, const Config& config) {
  MUSTER_ASSIGN(const std::string public_key, net::PublicKeyOf(identity.credential.key));
  MUSTER_ASSIGN(const std::string key_sha256, net::KeyFingerprint(public_key));
  MUSTER_ASSIGN(const net::TlsContext between_nodes,
                net::TlsContext::BetweenNodes(identity.authority, identity.credential));
  client::Endpoint endpoint{.addresses = config.schedulers, .address_file = SchedulersNote(config)};
  MUSTER_ASSIGN(endpoint.node_tls, MakeTls(identity));
  const std::scoped_lock lock(mutex_);
  trust_ = std::make_shared<Trust>(Trust{identity.authority, key_sha256, between_nodes, endpoint});
  return {};
}

void PeerLinks::SetUptime(Millis uptime) {
  const std::scoped_lock lock(mutex_);
  uptime_offset_ = uptime - net::MonotonicNow();
}

std::shared_ptr<const PeerLinks::Trust> PeerLinks::trust() const {
  const std::scoped_lock lock(mutex_);
  return trust_;
}

Result<Pass> PeerLinks::Check(const pb::Ticket& ticket, const std::string& key_sha256) const {
  std::unique_lock lock(mutex_);
  const Millis uptime = net::MonotonicNow() + uptime_offset_;
  lock.unlock();
  MUSTER_ASSIGN(pb::Grant grant, saves::ReadTicket(ticket, trust()->authority, uptime));
  if (!saves::IsBearer(grant, key_sha256)) return Error{ErrorCode::kDenied, "the ticket is for other nodes"};
  return Pass{ticket, std::move(grant)};
}

Result<PeerLinks::Connection> PeerLinks::TakeConnection(const pb::BlobPeer& peer,
                                                        const net::Patience& patience) {
  constexpr Millis kTimeToConnect = std::chrono::seconds(4);
  for (std::unique_lock lock(mutex_);;) {
    const auto found = std::ranges::find(idle_, peer.key_sha256(), &Connection::key_sha256);
    if (found == idle_.end()) break;
    Connection connection = std::move(*found);
    idle_.erase(found);
    // Otherwise the peer has closed it.
    if (!AwaitReadable(connection.stream.fd(), Millis(0))) return connection;
  }
  MUSTER_ASSIGN(
      net::Stream stream,
      net::Stream::ConnectTls({peer.address(), static_cast<uint16_t>(peer.port())}, trust()->between_nodes,
                              net::Patience::For(kTimeToConnect, patience.interrupt_fd)));
  if (const auto met = stream.peer(); !met || met->key_fingerprint != peer.key_sha256())
    return Error{ErrorCode::kDenied, "another node answers at its address"};
  net::YieldToOtherTraffic(stream.fd());
  return Connection{peer.key_sha256(), std::move(stream)};
}

Result<pb::PeerReply> PeerLinks::Ask(const pb::BlobPeer& peer, const pb::Ticket& ticket,
                                     const pb::PeerRequest& request, const net::Patience& patience) {
  MUSTER_ASSIGN(Connection connection, TakeConnection(peer, patience));
  pb::PeerRequest head;
  if (std::exchange(connection.signature, ticket.signature()) != ticket.signature())
    *head.mutable_ticket() = ticket;
  std::string message = head.SerializeAsString();
  request.AppendToString(&message);
  MUSTER_TRY(connection.stream.WriteMessage(message, patience));
  MUSTER_ASSIGN(const std::string bytes, connection.stream.ReadMessage(patience));
  pb::PeerReply reply;
  if (!reply.ParseFromString(bytes)) return Invalid("its answer is malformed");
  const std::scoped_lock lock(mutex_);
  if (reply.error().empty()) idle_.push_front(std::move(connection));
  return reply;
}

void PeerLinks::Shun(const pb::BlobPeer& peer) {
  const std::scoped_lock lock(mutex_);
  shunned_until_[peer.node()] = net::MonotonicNow() + std::chrono::minutes(1);
}

bool PeerLinks::IsShunned(const pb::BlobPeer& peer) const {
  const std::scoped_lock lock(mutex_);
  return shunned_until_.contains(peer.node()) && net::MonotonicNow() < shunned_until_.at(peer.node());
}

client::Client PeerLinks::TakeClient() {
  const std::scoped_lock lock(mutex_);
  if (idle_clients_.empty()) return client::Client(trust_->scheduler);
  client::Client client = std::move(idle_clients_.back());
  idle_clients_.pop_back();
  return client;
}

void PeerLinks::CloseIdle() {
  const std::scoped_lock lock(mutex_);
  idle_.clear();
  idle_clients_.clear();
}

}  // namespace muster::agent

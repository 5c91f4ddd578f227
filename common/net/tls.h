// TLS for a cluster. Its members trust only the cluster's own certificate authority (CA), whatever the host's
// name. People and their tools may also meet the site's certificate, at the scheduler or at a proxy.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "common/net/pki.h"

struct ssl_ctx_st;
struct ssl_st;

namespace muster::net {

class TlsContext {
 public:
  // A client may connect without a certificate, but one that it presents must be from this CA.
  // Call SetOwn before the first connection.
  static Result<TlsContext> ForServer(const std::string& authority_certificate);
  // Trusts a server whose CA has this fingerprint. Presents `own` to the server, if given.
  static Result<TlsContext> ForClient(const std::string& authority_fingerprint,
                                      const std::optional<Credential>& own);

  // For either end of a connection between two nodes. Each presents its node's certificate, which no client
  // would take for the scheduler's.
  static Result<TlsContext> BetweenNodes(const std::string& authority_certificate, const Credential& own);

  // Like BetweenNodes, for a client of etcd, whose release 3.4 has nothing newer than TLS 1.2.
  static Result<TlsContext> ForEtcd(const std::string& authority_certificate, const Credential& own);

  // Like ForClient, but also trusts a certificate for `host` from one of the system's authorities, unless
  // `host` is empty.
  static Result<TlsContext> ForUser(const std::string& authority_fingerprint, const std::string& host);

  // Each replaces one of a server's certificates, which may be followed by its chain. The site's goes to the
  // clients, other than Muster's own, that ask for one of its names. Use both on the thread that accepts.
  Status SetOwn(const Credential& own) const;
  Status SetSite(const Credential& site) const;

  // Returns a new OpenSSL session, which the caller owns.
  [[nodiscard]] ssl_st* NewSession() const;

 private:
  struct State;
  explicit TlsContext(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

struct PeerCertificate {
  // The subject's common name.
  std::string name;
  std::string key_fingerprint;
};

// The peer's certificate, or nullopt if the peer presented no valid one. Call it after the handshake.
std::optional<PeerCertificate> VerifiedPeer(ssl_st* session);
// Why a client's handshake with `server` failed: kDenied if the server's certificate is not trusted, else
// kUnavailable.
Error HandshakeError(ssl_st* session, const std::string& server);

}  // namespace muster::net

// TLS 1.3 within one cluster. Only certificates from the cluster's own certificate authority (CA) are
// trusted, and host names are not checked.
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
  static Result<TlsContext> ForServer(const Credential& own, const std::string& authority_certificate);
  // Trusts a server whose CA has this fingerprint. Presents `own` to the server, if given.
  static Result<TlsContext> ForClient(const std::string& authority_fingerprint,
                                      const std::optional<Credential>& own);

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

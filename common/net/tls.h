// TLS 1.3 within one cluster: only certificates from its own authority count, whatever the host is called.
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
  // Clients may come without a certificate, but not with a foreign one.
  static Result<TlsContext> ForServer(const Credential& own, const std::string& authority_certificate);
  static Result<TlsContext> ForClient(const std::string& authority_fingerprint,
                                      const std::optional<Credential>& own);

  // The caller owns the session.
  [[nodiscard]] ssl_st* NewSession() const;

 private:
  struct State;
  explicit TlsContext(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

struct PeerCertificate {
  std::string name;
  std::string key_fingerprint;
};

// After the handshake.
std::optional<PeerCertificate> VerifiedPeer(ssl_st* session);
// Why a client's handshake with `server` failed: kDenied if the server is not to be trusted.
Error HandshakeError(ssl_st* session, const std::string& server);

}  // namespace muster::net

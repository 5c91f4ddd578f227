#include "common/net/tls.h"

#include <openssl/x509v3.h>

#include <array>

#include "common/base/format.h"
#include "common/net/openssl.h"

namespace muster::net {

struct TlsContext::State {
  explicit State(const SSL_METHOD* method) : context(SSL_CTX_new(method)) {
    SSL_CTX_set_min_proto_version(context.get(), TLS1_3_VERSION);
    SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context.get(), 0);
  }

  Owned<SSL_CTX, SSL_CTX_free> context;
  std::string authority_fingerprint;
};

namespace {

Status Present(SSL_CTX* context, const Credential& own) {
  MUSTER_ASSIGN(const Certificate certificate, ReadCertificate(own.certificate));
  MUSTER_ASSIGN(const Key key, ReadPrivateKey(own.key));
  if (SSL_CTX_use_cert_and_key(context, certificate.get(), key.get(), nullptr, 1) != 1) {
    return Invalid("the certificate does not belong to the key");
  }
  return {};
}

// The server sends its authority along. If that has the expected fingerprint, it is the one root.
int VerifyPinned(X509_STORE_CTX* check, void* fingerprint) {
  STACK_OF(X509)* sent = X509_STORE_CTX_get0_untrusted(check);
  for (int i = 0; i < sk_X509_num(sent); ++i) {
    X509* candidate = sk_X509_value(sent, i);
    if (FingerprintOf(candidate) != *static_cast<const std::string*>(fingerprint)) continue;
    X509_STORE_add_cert(X509_STORE_CTX_get0_store(check), candidate);
  }
  return X509_verify_cert(check) == 1 ? 1 : 0;
}

}  // namespace

Result<TlsContext> TlsContext::ForServer(const Credential& own, const std::string& authority_certificate) {
  auto state = std::make_shared<State>(TLS_server_method());
  SSL_CTX* context = state->context.get();
  MUSTER_TRY(Present(context, own));
  MUSTER_ASSIGN(const Certificate authority, ReadCertificate(authority_certificate));
  SSL_CTX_add1_chain_cert(context, authority.get());
  X509_STORE_add_cert(SSL_CTX_get_cert_store(context), authority.get());
  // Or a browser would ask which of its user's certificates to send.
  SSL_CTX_add_client_CA(context, authority.get());
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  return TlsContext(state);
}

Result<TlsContext> TlsContext::ForClient(const std::string& authority_fingerprint,
                                         const std::optional<Credential>& own) {
  auto state = std::make_shared<State>(TLS_client_method());
  SSL_CTX* context = state->context.get();
  if (own) MUSTER_TRY(Present(context, *own));
  state->authority_fingerprint = authority_fingerprint;
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  SSL_CTX_set_cert_verify_callback(context, VerifyPinned, &state->authority_fingerprint);
  return TlsContext(state);
}

SSL* TlsContext::NewSession() const { return SSL_new(state_->context.get()); }

std::optional<PeerCertificate> VerifiedPeer(SSL* session) {
  X509* certificate = SSL_get0_peer_certificate(session);
  if (certificate == nullptr || SSL_get_verify_result(session) != X509_V_OK) return std::nullopt;
  std::array<char, 256> name{};
  X509_NAME_get_text_by_NID(X509_get_subject_name(certificate), NID_commonName, name.data(), name.size());
  return PeerCertificate{name.data(), FingerprintOfKey(certificate)};
}

Error HandshakeError(SSL* session, const std::string& server) {
  const long result = SSL_get_verify_result(session);
  if (result == X509_V_OK) return {ErrorCode::kUnavailable, "the TLS handshake with " + server + " failed"};
  return {ErrorCode::kDenied,
          Format("{} is not this cluster's scheduler: {}", server, X509_verify_cert_error_string(result)),
          "check the address and this host's clock, or get a token from that scheduler"};
}

}  // namespace muster::net

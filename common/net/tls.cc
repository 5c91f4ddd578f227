#include "common/net/tls.h"

#include <openssl/x509v3.h>

#include <array>

#include "common/base/format.h"
#include "common/net/address.h"
#include "common/net/openssl.h"
#include "common/os/process.h"

namespace muster::net {

// A certificate with its chain and its key.
struct ServerIdentity {
  std::vector<Certificate> chain;
  Key key;
};

namespace {

// Muster's clients offer this protocol beside HTTP, to ask for the certificate from the cluster's CA.
constexpr std::string_view kOwnProtocols = "\x06muster\x08http/1.1";

Result<ServerIdentity> ReadIdentity(const Credential& credential) {
  constexpr std::string_view kBegin = "-----BEGIN CERTIFICATE-----";
  ServerIdentity identity;
  const std::string& pem = credential.certificate;
  for (size_t at = 0; identity.chain.empty() || at != std::string::npos;
       at = pem.find(kBegin, pem.find(kBegin, at) + 1)) {
    MUSTER_ASSIGN(identity.chain.emplace_back(), ReadCertificate(pem.substr(at)));
  }
  MUSTER_ASSIGN(identity.key, ReadPrivateKey(credential.key));
  if (X509_check_private_key(identity.chain[0].get(), identity.key.get()) != 1)
    return Invalid("the certificate does not belong to the key");
  return identity;
}

}  // namespace

struct TlsContext::State {
  // OpenSSL calls these three with a State as their last argument.
  static int OnClientHello(SSL* session, int* alert, void* state);
  static int ChooseCertificate(SSL* session, void* state);
  static int VerifyServer(X509_STORE_CTX* check, void* state);

  explicit State(const SSL_METHOD* method) : context(SSL_CTX_new(method)) {
    SSL_CTX_set_min_proto_version(context.get(), TLS1_3_VERSION);
    SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context.get(), 0);
  }

  Owned<SSL_CTX, SSL_CTX_free> context;
  std::string authority_fingerprint;
  // Of a client that also trusts the system's authorities: the server's name.
  std::string host;
  ServerIdentity own;
  ServerIdentity site;
};

namespace {

bool Show(SSL* session, const ServerIdentity& identity) {
  if (SSL_use_cert_and_key(session, identity.chain.at(0).get(), identity.key.get(), nullptr, 1) != 1)
    return false;
  for (size_t at = 1; at < identity.chain.size(); ++at)
    SSL_add1_chain_cert(session, identity.chain[at].get());
  return true;
}

Status Present(SSL_CTX* context, const Credential& own) {
  MUSTER_ASSIGN(const Certificate certificate, ReadCertificate(own.certificate));
  MUSTER_ASSIGN(const Key key, ReadPrivateKey(own.key));
  if (SSL_CTX_use_cert_and_key(context, certificate.get(), key.get(), nullptr, 1) != 1) {
    return Invalid("the certificate does not belong to the key");
  }
  return {};
}

// The server sends its authority along. If that has the expected fingerprint, it is the one root.
bool VerifyPinned(X509_STORE_CTX* check, const std::string& fingerprint) {
  STACK_OF(X509)* sent = X509_STORE_CTX_get0_untrusted(check);
  for (int i = 0; i < sk_X509_num(sent); ++i) {
    X509* candidate = sk_X509_value(sent, i);
    if (FingerprintOf(candidate) == fingerprint)
      X509_STORE_add_cert(X509_STORE_CTX_get0_store(check), candidate);
  }
  return X509_verify_cert(check) == 1;
}

bool VerifyWithSystem(X509_STORE_CTX* check, const std::string& host) {
  const Owned<X509_STORE, X509_STORE_free> roots(X509_STORE_new());
  X509_STORE_set_default_paths(roots.get());
  // The built-in paths are those of the system that built this program.
  for (const char* bundle : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"}) {
    if (GetEnv("SSL_CERT_FILE").empty() && Exists(bundle)) X509_STORE_load_file(roots.get(), bundle);
  }
  const Owned<X509_STORE_CTX, X509_STORE_CTX_free> second(X509_STORE_CTX_new());
  X509_STORE_CTX_init(second.get(), roots.get(), X509_STORE_CTX_get0_cert(check),
                      X509_STORE_CTX_get0_untrusted(check));
  X509_STORE_CTX_set_default(second.get(), "ssl_server");
  X509_VERIFY_PARAM* wanted = X509_STORE_CTX_get0_param(second.get());
  const int named = IsIpAddress(host) ? X509_VERIFY_PARAM_set1_ip_asc(wanted, host.c_str())
                                      : X509_VERIFY_PARAM_set1_host(wanted, host.c_str(), host.size());
  if (named != 1) return false;
  const bool is_trusted = X509_verify_cert(second.get()) == 1;
  X509_STORE_CTX_set_error(check, X509_STORE_CTX_get_error(second.get()));
  return is_trusted;
}

}  // namespace

int TlsContext::State::VerifyServer(X509_STORE_CTX* check, void* state) {
  const State& self = *static_cast<const State*>(state);
  return VerifyPinned(check, self.authority_fingerprint) ||
                 (!self.host.empty() && VerifyWithSystem(check, self.host))
             ? 1
             : 0;
}

// The offered protocols can be read only at this point, so Muster's own clients get their certificate here.
int TlsContext::State::OnClientHello(SSL* session, int* /*alert*/, void* state) {
  const unsigned char* protocols = nullptr;
  size_t size = 0;
  SSL_client_hello_get0_ext(session, TLSEXT_TYPE_application_layer_protocol_negotiation, &protocols, &size);
  const bool is_own = std::string_view(reinterpret_cast<const char*>(protocols), size).find("\x06muster") !=
                      std::string_view::npos;
  if (is_own) SSL_set_cert_cb(session, nullptr, nullptr);
  return !is_own || Show(session, static_cast<const State*>(state)->own) ? SSL_CLIENT_HELLO_SUCCESS
                                                                         : SSL_CLIENT_HELLO_ERROR;
}

int TlsContext::State::ChooseCertificate(SSL* session, void* state) {
  const State& self = *static_cast<const State*>(state);
  const char* name = SSL_get_servername(session, TLSEXT_NAMETYPE_host_name);
  const bool wants_site = name != nullptr && !self.site.chain.empty() &&
                          X509_check_host(self.site.chain[0].get(), name, 0, 0, nullptr) == 1;
  return Show(session, wants_site ? self.site : self.own) ? 1 : 0;
}

Result<TlsContext> TlsContext::ForServer(const std::string& authority_certificate) {
  auto state = std::make_shared<State>(TLS_server_method());
  SSL_CTX* context = state->context.get();
  // Proxies such as nginx before 1.23.4 offer nothing newer unless they are told to.
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20");
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
  SSL_CTX_set_client_hello_cb(context, State::OnClientHello, state.get());
  SSL_CTX_set_cert_cb(context, State::ChooseCertificate, state.get());
  MUSTER_ASSIGN(const Certificate authority, ReadCertificate(authority_certificate));
  X509_STORE_add_cert(SSL_CTX_get_cert_store(context), authority.get());
  // Or a browser would ask which of its user's certificates to send.
  SSL_CTX_add_client_CA(context, authority.get());
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  return TlsContext(state);
}

Result<TlsContext> TlsContext::BetweenNodes(const std::string& authority_certificate, const Credential& own) {
  auto state = std::make_shared<State>(TLS_method());
  SSL_CTX* context = state->context.get();
  MUSTER_TRY(Present(context, own));
  MUSTER_ASSIGN(const Certificate authority, ReadCertificate(authority_certificate));
  X509_STORE_add_cert(SSL_CTX_get_cert_store(context), authority.get());
  SSL_CTX_set_purpose(context, X509_PURPOSE_SSL_CLIENT);
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_read_ahead(context, 1);
  SSL_CTX_set_default_read_buffer_len(context, size_t{128} << 10);
  return TlsContext(state);
}

Result<TlsContext> TlsContext::ForEtcd(const std::string& authority_certificate, const Credential& own) {
  MUSTER_ASSIGN(TlsContext tls, BetweenNodes(authority_certificate, own));
  SSL_CTX_set_min_proto_version(tls.state_->context.get(), TLS1_2_VERSION);
  return tls;
}

Status TlsContext::SetOwn(const Credential& own) const {
  MUSTER_ASSIGN(state_->own, ReadIdentity(own));
  return {};
}

Status TlsContext::SetSite(const Credential& site) const {
  MUSTER_ASSIGN(state_->site, ReadIdentity(site));
  return {};
}

Result<TlsContext> TlsContext::ForUser(const std::string& authority_fingerprint, const std::string& host) {
  MUSTER_ASSIGN(TlsContext tls, ForClient(authority_fingerprint, std::nullopt));
  tls.state_->host = host;
  return tls;
}

Result<TlsContext> TlsContext::ForClient(const std::string& authority_fingerprint,
                                         const std::optional<Credential>& own) {
  auto state = std::make_shared<State>(TLS_client_method());
  SSL_CTX* context = state->context.get();
  if (own) MUSTER_TRY(Present(context, *own));
  // Or it would send the scheduler its own authority back, to be parsed and kept with each connection.
  SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN);
  state->authority_fingerprint = authority_fingerprint;
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  SSL_CTX_set_cert_verify_callback(context, State::VerifyServer, state.get());
  SSL_CTX_set_alpn_protos(context, reinterpret_cast<const unsigned char*>(kOwnProtocols.data()),
                          kOwnProtocols.size());
  return TlsContext(state);
}

SSL* TlsContext::NewSession() const {
  SSL* session = SSL_new(state_->context.get());
  if (!state_->host.empty() && !IsIpAddress(state_->host))
    SSL_set_tlsext_host_name(session, state_->host.c_str());
  return session;
}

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
          "check the address and this host's clock, or get a token from that scheduler; for a proxy, "
          "SSL_CERT_FILE can name its authority"};
}

}  // namespace muster::net

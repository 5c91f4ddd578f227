#include "common/net/pki.h"

#include <openssl/hmac.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <array>

#include "common/base/text.h"
#include "common/net/address.h"
#include "common/net/openssl.h"
#include "common/os/process.h"

namespace muster::net {
namespace {

using Bio = Owned<BIO, BIO_free>;

constexpr size_t kFingerprintDigits = 32;

// A node's clock may be far behind.
constexpr int kBackdatedDays = 365;

Bio Source(const std::string& pem) { return Bio(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size()))); }

template <typename Write>
std::string Written(Write write) {
  const Bio bio(BIO_new(BIO_s_mem()));
  MUSTER_CHECK(write(bio.get()) == 1);
  char* data = nullptr;
  const auto size = static_cast<size_t>(BIO_get_mem_data(bio.get(), &data));
  return {data, size};
}

// OpenSSL would otherwise ask on the terminal.
int NoPassword(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return 0; }

Result<Key> ReadPublicKey(const std::string& pem) {
  Key key(PEM_read_bio_PUBKEY(Source(pem).get(), nullptr, NoPassword, nullptr));
  if (!key) return Invalid("this is not a public key in PEM form");
  return key;
}

Certificate Draft(const std::string& name, EVP_PKEY* key, std::chrono::seconds lifetime) {
  Certificate draft(X509_new());
  X509_set_version(draft.get(), X509_VERSION_3);
  ASN1_INTEGER_set_uint64(X509_get_serialNumber(draft.get()), (RandomSeed() >> 1) | 1);
  X509_time_adj_ex(X509_getm_notBefore(draft.get()), -kBackdatedDays, 0, nullptr);
  X509_time_adj_ex(X509_getm_notAfter(draft.get()), 0, lifetime.count(), nullptr);
  X509_set_pubkey(draft.get(), key);
  MUSTER_CHECK(X509_NAME_add_entry_by_NID(X509_get_subject_name(draft.get()), NID_commonName, MBSTRING_UTF8,
                                          reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1,
                                          0) == 1);
  return draft;
}

using Extensions = std::vector<std::pair<int, std::string>>;

Result<std::string> Sign(X509* draft, X509* issuer, EVP_PKEY* issuer_key, Extensions extensions) {
  X509_set_issuer_name(draft, X509_get_subject_name(issuer));
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, draft, nullptr, nullptr, 0);
  extensions.emplace_back(NID_subject_key_identifier, "hash");
  extensions.emplace_back(NID_authority_key_identifier, "keyid:always");
  for (const auto& [nid, value] : extensions) {
    const Owned<X509_EXTENSION, X509_EXTENSION_free> made(
        X509V3_EXT_conf_nid(nullptr, &context, nid, value.c_str()));
    if (!made) return Invalid("a certificate cannot hold " + Quoted(value));
    X509_add_ext(draft, made.get(), -1);
  }
  MUSTER_CHECK(X509_sign(draft, issuer_key, EVP_sha256()) > 0);
  return Written([&](BIO* bio) { return PEM_write_bio_X509(bio, draft); });
}

}  // namespace

Result<Certificate> ReadCertificate(const std::string& pem) {
  Certificate certificate(PEM_read_bio_X509(Source(pem).get(), nullptr, NoPassword, nullptr));
  if (!certificate) return Invalid("this is not a certificate in PEM form");
  return certificate;
}

Result<Key> ReadPrivateKey(const std::string& pem) {
  Key key(PEM_read_bio_PrivateKey(Source(pem).get(), nullptr, NoPassword, nullptr));
  if (!key) return Invalid("this is not a private key in PEM form");
  return key;
}

std::string FingerprintOf(X509* certificate) {
  return Sha256(Written([&](BIO* bio) { return i2d_X509_bio(bio, certificate); }))
      .substr(0, kFingerprintDigits);
}

std::string FingerprintOfKey(X509* certificate) {
  return Sha256(
      Written([&](BIO* bio) { return i2d_X509_PUBKEY_bio(bio, X509_get_X509_PUBKEY(certificate)); }));
}

std::string MakeKey() {
  const Key key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  return Written([&](BIO* bio) {
    return PEM_write_bio_PrivateKey(bio, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  });
}

Result<std::string> PublicKeyOf(const std::string& key) {
  MUSTER_ASSIGN(const Key parsed, ReadPrivateKey(key));
  return Written([&](BIO* bio) { return PEM_write_bio_PUBKEY(bio, parsed.get()); });
}

Credential MakeAuthority(const std::string& name) {
  const std::string pem = MakeKey();
  const Key key = std::move(*ReadPrivateKey(pem));
  const Certificate draft = Draft(name, key.get(), kLongestLifetime);
  return {*Sign(draft.get(), draft.get(), key.get(),
                {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                 {NID_key_usage, "critical,keyCertSign,cRLSign"}}),
          pem};
}

Result<std::string> IssueCertificate(const Credential& authority, const CertificateOrder& order) {
  MUSTER_ASSIGN(const Certificate issuer, ReadCertificate(authority.certificate));
  MUSTER_ASSIGN(const Key issuer_key, ReadPrivateKey(authority.key));
  MUSTER_ASSIGN(const Key key, ReadPublicKey(order.public_key));
  Extensions extensions = {
      {NID_basic_constraints, "critical,CA:FALSE"},
      {NID_key_usage, "critical,digitalSignature"},
      {NID_ext_key_usage, order.use == CertificateOrder::Use::kBoth     ? "serverAuth,clientAuth"
                          : order.use == CertificateOrder::Use::kServer ? "serverAuth"
                                                                        : "clientAuth"}};
  std::vector<std::string> names;
  names.reserve(order.hosts.size());
  for (const std::string& host : order.hosts) names.push_back((IsIpAddress(host) ? "IP:" : "DNS:") + host);
  if (!names.empty()) extensions.emplace_back(NID_subject_alt_name, Join(names, ","));
  return Sign(Draft(order.name, key.get(), order.lifetime).get(), issuer.get(), issuer_key.get(), extensions);
}

Result<std::chrono::seconds> TimeLeft(const std::string& certificate) {
  MUSTER_ASSIGN(const Certificate parsed, ReadCertificate(certificate));
  int days = 0;
  int seconds = 0;
  ASN1_TIME_diff(&days, &seconds, nullptr, X509_get0_notAfter(parsed.get()));
  return std::chrono::days(days) + std::chrono::seconds(seconds);
}

std::string SignBytes(const std::string& key, std::string_view bytes) {
  // Parsing a key takes longer than signing with it.
  thread_local std::pair<std::string, Key> parsed;
  if (parsed.first != key) parsed = {key, std::move(*ReadPrivateKey(key))};
  const Owned<EVP_MD_CTX, EVP_MD_CTX_free> context(EVP_MD_CTX_new());
  auto size = static_cast<size_t>(EVP_PKEY_get_size(parsed.second.get()));
  std::string signature(size, '\0');
  MUSTER_CHECK(EVP_DigestSignInit(context.get(), nullptr, EVP_sha256(), nullptr, parsed.second.get()) == 1 &&
               EVP_DigestSign(context.get(), reinterpret_cast<unsigned char*>(signature.data()), &size,
                              reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size()) == 1);
  signature.resize(size);
  return signature;
}

bool IsSignedBy(const std::string& certificate, std::string_view bytes, std::string_view signature) {
  thread_local std::pair<std::string, Certificate> parsed;
  if (parsed.first != certificate) parsed = {certificate, std::move(*ReadCertificate(certificate))};
  const Owned<EVP_MD_CTX, EVP_MD_CTX_free> context(EVP_MD_CTX_new());
  return EVP_DigestVerifyInit(context.get(), nullptr, EVP_sha256(), nullptr,
                              X509_get0_pubkey(parsed.second.get())) == 1 &&
         EVP_DigestVerify(context.get(), reinterpret_cast<const unsigned char*>(signature.data()),
                          signature.size(), reinterpret_cast<const unsigned char*>(bytes.data()),
                          bytes.size()) == 1;
}

std::string HmacSha256(std::string_view key, std::string_view bytes) {
  std::array<char, SHA256_DIGEST_LENGTH> digest{};
  MUSTER_CHECK(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
                    reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
                    reinterpret_cast<unsigned char*>(digest.data()), nullptr) != nullptr);
  return Hex({digest.data(), digest.size()});
}

// OpenSSL's newer interface first loads its configuration and all its algorithms, which would take a command
// longer than the rest of a submission.
std::string Sha256(std::string_view bytes) {
  std::array<char, SHA256_DIGEST_LENGTH> digest{};
  SHA256_CTX state;
  MUSTER_CHECK(SHA256_Init(&state) == 1 && SHA256_Update(&state, bytes.data(), bytes.size()) == 1 &&
               SHA256_Final(reinterpret_cast<unsigned char*>(digest.data()), &state) == 1);
  return Hex({digest.data(), digest.size()});
}

Result<std::string> KeyFingerprint(const std::string& public_key) {
  MUSTER_ASSIGN(const Key key, ReadPublicKey(public_key));
  return Sha256(Written([&](BIO* bio) { return i2d_PUBKEY_bio(bio, key.get()); }));
}

Result<std::string> CertificateFingerprint(const std::string& certificate) {
  MUSTER_ASSIGN(const Certificate parsed, ReadCertificate(certificate));
  return FingerprintOf(parsed.get());
}

std::string MakeToken(const std::string& authority_fingerprint) {
  return "mst_" + authority_fingerprint + "_" + Hex(RandomBytes(kFingerprintDigits / 2));
}

Result<std::string> AuthorityOfToken(std::string_view token) {
  const auto parts = Split(token, '_');
  const auto is_digits = [](std::string_view part) {
    return part.size() == kFingerprintDigits &&
           part.find_first_not_of("0123456789abcdef") == std::string_view::npos;
  };
  if ((parts.size() != 3 && (parts.size() != 4 || !ParseDigits(parts[3]))) || parts[0] != "mst" ||
      !is_digits(parts[1]) || !is_digits(parts[2])) {
    return Invalid("this is not a Muster token",
                   "copy the whole line that `muster admin token create` prints");
  }
  return std::string(parts[1]);
}

}  // namespace muster::net

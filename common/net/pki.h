// Keys (P-256), certificates, hashes and API tokens. Keys and certificates are passed as PEM text.
#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"

namespace muster::net {

inline constexpr std::chrono::days kLongestLifetime{3650};

// A certificate with its private key.
struct Credential {
  std::string certificate;
  std::string key;
};

// What IssueCertificate is to put in a certificate.
struct CertificateOrder {
  enum class Use { kServer, kClient, kBoth };

  Use use = Use::kClient;
  std::string name;
  std::string public_key;
  // For a server: its DNS names and IP addresses.
  std::vector<std::string> hosts = {};
  std::chrono::seconds lifetime = kLongestLifetime;
};

// Returns a new private key.
std::string MakeKey();
Result<std::string> PublicKeyOf(const std::string& key);
// Creates a self-signed certificate authority (CA).
Credential MakeAuthority(const std::string& name);
Result<std::string> IssueCertificate(const Credential& authority, const CertificateOrder& order);
// The time until `certificate` expires, by this host's clock. Negative if it has expired.
Result<std::chrono::seconds> TimeLeft(const std::string& certificate);

// Signs with a private key, and tells whether the key of `certificate` has made a signature.
std::string SignBytes(const std::string& key, std::string_view bytes);
bool IsSignedBy(const std::string& certificate, std::string_view bytes, std::string_view signature);

// These hashes and fingerprints are in hexadecimal.
std::string Sha256(std::string_view bytes);
std::string HmacSha256(std::string_view key, std::string_view bytes);
// The SHA-256 of the key's DER form.
Result<std::string> KeyFingerprint(const std::string& public_key);
// The first 128 bits of the SHA-256 of the certificate's DER form.
Result<std::string> CertificateFingerprint(const std::string& certificate);

// Returns a new random token, "mst_FINGERPRINT_SECRET". The CA's fingerprint lets a client verify the
// scheduler before sending the token. A job's token has "_JOB" after the secret.
std::string MakeToken(const std::string& authority_fingerprint);
// The CA fingerprint in `token`. Fails with kInvalid if the token is malformed.
Result<std::string> AuthorityOfToken(std::string_view token);

}  // namespace muster::net

// Keys (P-256) and certificates, all as PEM text.
#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"

namespace muster::net {

inline constexpr std::chrono::days kLongestLifetime{3650};

struct Credential {
  std::string certificate;
  std::string key;
};

struct CertificateOrder {
  enum class Use { kServer, kClient };

  Use use = Use::kClient;
  std::string name;
  std::string public_key;
  // Names and IP addresses of a server.
  std::vector<std::string> hosts = {};
  std::chrono::seconds lifetime = kLongestLifetime;
};

std::string MakeKey();
Result<std::string> PublicKeyOf(const std::string& key);
Credential MakeAuthority(const std::string& name);
Result<std::string> IssueCertificate(const Credential& authority, const CertificateOrder& order);
// How long it still holds, by this host's clock.
Result<std::chrono::seconds> TimeLeft(const std::string& certificate);

// In hexadecimal.
std::string Sha256(std::string_view bytes);
std::string HmacSha256(std::string_view key, std::string_view bytes);
Result<std::string> KeyFingerprint(const std::string& public_key);
// The first 128 bits of its SHA-256.
Result<std::string> CertificateFingerprint(const std::string& certificate);

// "mst_FINGERPRINT_SECRET": whoever has a token can tell the right scheduler before sending it.
// A job's has "_JOB" after that.
std::string MakeToken(const std::string& authority_fingerprint);
Result<std::string> AuthorityOfToken(std::string_view token);

}  // namespace muster::net

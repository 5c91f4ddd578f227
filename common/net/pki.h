// Keys (P-256) and certificates, all as PEM text.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/result.h"

namespace muster::net {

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
};

std::string MakeKey();
Result<std::string> PublicKeyOf(const std::string& key);
Credential MakeAuthority(const std::string& name);
Result<std::string> IssueCertificate(const Credential& authority, const CertificateOrder& order);

// In hexadecimal.
std::string Sha256(std::string_view bytes);
Result<std::string> KeyFingerprint(const std::string& public_key);
// The first 128 bits of its SHA-256.
Result<std::string> CertificateFingerprint(const std::string& certificate);

// "mst_FINGERPRINT_SECRET": whoever has a token can tell the right scheduler before sending it.
std::string MakeToken(const std::string& authority_fingerprint);
Result<std::string> AuthorityOfToken(std::string_view token);

}  // namespace muster::net

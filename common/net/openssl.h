// Owning handles for OpenSSL's objects, and helpers that take them. Internal to common/net.
#pragma once

#include <openssl/ssl.h>

#include <memory>
#include <string>

#include "common/base/result.h"

namespace muster::net {

template <auto Free>
struct FreeWith {
  void operator()(auto* object) const { Free(object); }
};

template <typename T, auto Free>
using Owned = std::unique_ptr<T, FreeWith<Free>>;
using Certificate = Owned<X509, X509_free>;
using Key = Owned<EVP_PKEY, EVP_PKEY_free>;

Result<Certificate> ReadCertificate(const std::string& pem);
Result<Key> ReadPrivateKey(const std::string& pem);
// The same value as CertificateFingerprint in pki.h.
std::string FingerprintOf(X509* certificate);
// KeyFingerprint (pki.h) of the certificate's public key.
std::string FingerprintOfKey(X509* certificate);

}  // namespace muster::net

#include "reducer/wire.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <unistd.h>

#include <cstdlib>
#include <stdexcept>

namespace reducer {

std::string JobKey() {
  const char* key = std::getenv("MUSTER_JOB_TOKEN");
  if (key == nullptr || *key == '\0')
    throw std::runtime_error(
        "MUSTER_JOB_TOKEN is not set; outside Muster, give workers and reducers one secret there");
  return key;
}

Challenge MakeChallenge() {
  Challenge challenge;
  if (getentropy(challenge.nonce.data(), challenge.nonce.size()) != 0)
    throw std::runtime_error("there are no random numbers");
  return challenge;
}

std::array<unsigned char, 32> Prove(const std::string& key, const Challenge& challenge,
                                    const Greeting& greeting) {
  const std::string text = BytesOf(challenge.nonce) + BytesOf(greeting).substr(0, offsetof(Greeting, proof));
  std::array<unsigned char, 32> proof{};
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
           reinterpret_cast<const unsigned char*>(text.data()), text.size(), proof.data(),
           nullptr) == nullptr) {
    throw std::runtime_error("OpenSSL has no SHA-256");
  }
  return proof;
}

bool IsProven(const std::string& key, const Challenge& challenge, const Greeting& greeting) {
  return CRYPTO_memcmp(Prove(key, challenge, greeting).data(), greeting.proof.data(),
                       greeting.proof.size()) == 0;
}

}  // namespace reducer

#include "common/net/seal.h"

#include <openssl/evp.h>

#include "common/net/openssl.h"
#include "common/os/process.h"

namespace muster::net {
namespace {

// A sealed text is the nonce, the ciphertext and the tag.
constexpr size_t kNonceBytes = 12;
constexpr size_t kTagBytes = 16;
constexpr size_t kSaltBytes = 16;

const unsigned char* BytesOf(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

struct Keying {
  std::string_view key;
  std::string_view nonce;
  std::string_view context;
};

// Turns `in` into `out`, which has the same size. Encrypting fills in `tag`, and decrypting checks it.
bool RunCipher(bool encrypts, const Keying& keying, std::string_view in, char* out, char* tag) {
  const auto [key, nonce, context] = keying;
  static const EVP_CIPHER* const cipher = EVP_CIPHER_fetch(nullptr, "AES-256-GCM", nullptr);
  MUSTER_CHECK(key.size() == kSealKeyBytes);
  const Owned<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free> owned(EVP_CIPHER_CTX_new());
  EVP_CIPHER_CTX* state = owned.get();
  auto* bytes = reinterpret_cast<unsigned char*>(out);
  int size = 0;
  return EVP_CipherInit_ex2(state, cipher, BytesOf(key), BytesOf(nonce), encrypts ? 1 : 0, nullptr) == 1 &&
         EVP_CipherUpdate(state, nullptr, &size, BytesOf(context), static_cast<int>(context.size())) == 1 &&
         EVP_CipherUpdate(state, bytes, &size, BytesOf(in), static_cast<int>(in.size())) == 1 &&
         (encrypts || EVP_CIPHER_CTX_ctrl(state, EVP_CTRL_AEAD_SET_TAG, kTagBytes, tag) == 1) &&
         EVP_CipherFinal_ex(state, bytes + in.size(), &size) == 1 &&
         (!encrypts || EVP_CIPHER_CTX_ctrl(state, EVP_CTRL_AEAD_GET_TAG, kTagBytes, tag) == 1);
}

// Stored backups depend on these parameters.
std::string DeriveKey(std::string_view passphrase, std::string_view salt) {
  constexpr uint64_t kCost = 1 << 16;
  constexpr uint64_t kBlockSize = 8;
  constexpr uint64_t kPasses = 2;
  std::string key(kSealKeyBytes, '\0');
  MUSTER_CHECK(EVP_PBE_scrypt(passphrase.data(), passphrase.size(), BytesOf(salt), salt.size(), kCost,
                              kBlockSize, kPasses, uint64_t{128} << 20,
                              reinterpret_cast<unsigned char*>(key.data()), key.size()) == 1);
  return key;
}

}  // namespace

std::string Seal(std::string_view key, std::string_view plain, std::string_view context) {
  std::string sealed = RandomBytes(kNonceBytes);
  sealed.resize(kNonceBytes + plain.size() + kTagBytes);
  char* text = sealed.data() + kNonceBytes;
  MUSTER_CHECK(RunCipher(true, {key, sealed, context}, plain, text, text + plain.size()));
  return sealed;
}

std::optional<std::string> Unseal(std::string_view key, std::string_view sealed, std::string_view context) {
  if (sealed.size() < kNonceBytes + kTagBytes) return std::nullopt;
  std::string plain(sealed.size() - kNonceBytes - kTagBytes, '\0');
  std::string tag(sealed.substr(sealed.size() - kTagBytes));
  if (!RunCipher(false, {key, sealed, context}, sealed.substr(kNonceBytes, plain.size()), plain.data(),
                 tag.data()))
    return std::nullopt;
  return plain;
}

std::string SealWithPassphrase(std::string_view passphrase, std::string_view plain) {
  const std::string salt = RandomBytes(kSaltBytes);
  return salt + Seal(DeriveKey(passphrase, salt), plain, "passphrase");
}

std::optional<std::string> UnsealWithPassphrase(std::string_view passphrase, std::string_view sealed) {
  if (sealed.size() < kSaltBytes) return std::nullopt;
  return Unseal(DeriveKey(passphrase, sealed.substr(0, kSaltBytes)), sealed.substr(kSaltBytes), "passphrase");
}

}  // namespace muster::net

// Authenticated encryption with AES-256-GCM, and keys that are wrapped by a passphrase.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace muster::net {

inline constexpr size_t kSealKeyBytes = 32;

// Encrypts `plain` under `key`, which has kSealKeyBytes. The result opens only with the same `context`.
std::string Seal(std::string_view key, std::string_view plain, std::string_view context);
// Nullopt if the key or the context is another, or `sealed` has been changed.
std::optional<std::string> Unseal(std::string_view key, std::string_view sealed, std::string_view context);

// Like Seal and Unseal, with a key that scrypt derives. Each call takes 64 MiB and some tenths of a second.
std::string SealWithPassphrase(std::string_view passphrase, std::string_view plain);
std::optional<std::string> UnsealWithPassphrase(std::string_view passphrase, std::string_view sealed);

}  // namespace muster::net

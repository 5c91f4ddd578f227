// Issues user tokens and join tokens, and deletes old ones. The store has only a token's hash.
#pragma once

#include "scheduler/auth/authority.h"

namespace muster::scheduler {

// How many digits of its hash name a token in listings.
inline constexpr size_t kTokenIdDigits = 12;

inline const std::string& IssuerOf(const pb::TokenRecord& token) {
  return token.issuer().empty() ? token.user() : token.issuer();
}

// In microseconds since 1970. A longest life that is lowered also holds for the tokens that exist.
int64_t ExpiryOf(const pb::TokenRecord& token, Millis max_ttl);

// The token as the API shows it, without its secret.
pb::Token TokenView(const pb::TokenRecord& record, int64_t now_micros);
// Stages `token` with a new secret, and returns its view with that secret. Reply only after the commit.
Result<pb::Token> IssueToken(Engine& engine, const Authority& authority, pb::TokenRecord token,
                             int64_t now_micros, std::chrono::microseconds lifetime);

}  // namespace muster::scheduler

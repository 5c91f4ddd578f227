#include "scheduler/auth/tokens.h"

#include "common/base/format.h"
#include "common/base/timestamps.h"

namespace muster::scheduler {
namespace {

constexpr ptrdiff_t kMaxTokensPerUser = 1000;
// For this long, the holder of an expired token is told that it expired.
constexpr std::chrono::microseconds kKeepExpired = std::chrono::days(7);

Status MakeRoomForToken(Engine& engine, const std::string& user, int64_t now_micros) {
  MUSTER_ASSIGN(const std::vector<pb::TokenRecord> tokens, engine.store().Tokens("", SIZE_MAX));
  // The clock may be wrong, so no token is deleted without need.
  const bool is_crowded = std::ssize(tokens) > kMaxTokensPerUser;
  ptrdiff_t held = 0;
  ptrdiff_t dead = 0;
  for (const pb::TokenRecord& token : tokens) {
    const bool is_own = token.user() == user;
    if (is_own && TokenView(token, now_micros).state() == "valid") {
      ++held;
    } else if ((is_own && ++dead > kMaxTokensPerUser) ||
               (is_crowded && ToMicros(token.expires_at()) + kKeepExpired.count() < now_micros)) {
      pb::Record record;
      record.set_token_removed(token.sha256());
      engine.Stage(std::move(record));
    }
  }
  if (held < kMaxTokensPerUser) return {};
  return Error{ErrorCode::kConflict, Format("{} has the limit of {} tokens", user, kMaxTokensPerUser),
               "revoke some"};
}

}  // namespace

int64_t ExpiryOf(const pb::TokenRecord& token, Millis max_ttl) {
  const int64_t latest =
      token.has_created_at() ? ToMicros(token.created_at()) + max_ttl.count() * 1000 : INT64_MAX;
  return std::min(ToMicros(token.expires_at()), latest);
}

pb::Token TokenView(const pb::TokenRecord& record, int64_t now_micros) {
  pb::Token token;
  token.set_id(record.sha256().substr(0, kTokenIdDigits));
  token.set_user(record.user());
  token.set_kind(record.limited() ? "user" : "admin");
  if (record.join()) token.set_kind("join");
  token.set_state(ToMicros(record.expires_at()) < now_micros ? "expired" : "valid");
  if (record.revoked()) token.set_state("revoked");
  token.set_note(record.note());
  token.set_issuer(record.issuer());
  if (!record.parent_sha256().empty()) token.set_parent(record.parent_sha256().substr(0, kTokenIdDigits));
  *token.mutable_expires_at() = record.expires_at();
  if (record.has_created_at()) *token.mutable_created_at() = record.created_at();
  return token;
}

Result<pb::Token> IssueToken(Engine& engine, const Authority& authority, pb::TokenRecord token,
                             int64_t now_micros, std::chrono::microseconds lifetime) {
  MUSTER_TRY(MakeRoomForToken(engine, token.user(), now_micros));
  const std::string secret = authority.MakeToken();
  token.set_sha256(net::Sha256(secret));
  token.set_last_job(engine.uncommitted().cluster.last_job());
  *token.mutable_created_at() = ToTimestamp(now_micros);
  *token.mutable_expires_at() = ToTimestamp(now_micros + lifetime.count());
  pb::Token view = TokenView(token, now_micros);
  view.set_token(secret);
  pb::Record record;
  *record.mutable_token() = std::move(token);
  engine.Stage(std::move(record));
  return view;
}

}  // namespace muster::scheduler

#include "scheduler/api/account_api.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/validation.h"
#include "scheduler/auth/tokens.h"

namespace muster::scheduler {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxPageTokens = 1000;
constexpr std::chrono::microseconds kSessionLifetime = std::chrono::days(7);
constexpr size_t kMaxSecrets = 256;
constexpr size_t kMaxSecretBytes = size_t{64} << 10;

pb::Secret SecretView(const pb::SecretRecord& record) {
  pb::Secret secret;
  secret.set_name(record.name());
  *secret.mutable_updated_at() = record.updated_at();
  return secret;
}

Status CheckMayCreate(const Caller& caller, const pb::CreateTokenRequest& request) {
  constexpr int kMaxDepth = 4;
  if (caller.depth >= kMaxDepth)
    return Error{ErrorCode::kDenied,
                 Format("a chain of tokens that make one another has at most {}", kMaxDepth),
                 "ask on the scheduler's host"};
  if (caller.admin) return {};
  if (request.join() || request.admin() || (!request.user().empty() && request.user() != caller.user)) {
    return Error{ErrorCode::kDenied, "only an administrator can make that token",
                 "without options, you get one of your own"};
  }
  // Or a stolen token could outlive its revocation.
  if (caller.proof == Caller::Proof::kToken) {
    return Error{ErrorCode::kDenied, "a token cannot make another", "ask on a host of the cluster"};
  }
  return {};
}

Status ReplyWithNewToken(const AccountCall& call, pb::TokenRecord token, std::chrono::microseconds lifetime,
                         const Reply<pb::Token>& reply) {
  const AccountServices& services = call.services;
  const int64_t now = services.loop.WallMicros();
  const Millis max_ttl = services.access.rules().max_token_ttl;
  lifetime = std::min<std::chrono::microseconds>(lifetime, max_ttl);
  if (!call.caller.token_sha256.empty()) {
    MUSTER_ASSIGN(const pb::TokenRecord parent, services.engine.store().Token(call.caller.token_sha256));
    lifetime = std::min(lifetime, std::chrono::microseconds(ExpiryOf(parent, max_ttl) - now));
  }
  token.set_issuer(call.caller.user);
  token.set_parent_sha256(call.caller.token_sha256);
  MUSTER_ASSIGN(const pb::Token view,
                IssueToken(services.engine, services.authority, std::move(token), now, lifetime));
  Audit(services.engine, call.caller,
        {"token.create", view.id(),
         Format("{} token until {}{}{}", view.kind(), FormatUtc(view.expires_at()),
                view.note().empty() ? "" : ": ", view.note()),
         view.user()});
  return ReplyAfterCommit<pb::Token>(call, view, reply);
}

pb::Token ViewOfToken(const AccountServices& services, pb::TokenRecord token) {
  *token.mutable_expires_at() = ToTimestamp(ExpiryOf(token, services.access.rules().max_token_ttl));
  return TokenView(token, services.loop.WallMicros());
}

pb::Token Revoke(const AccountCall& call, pb::TokenRecord token) {
  if (token.revoked()) return ViewOfToken(call.services, token);
  pb::Record record;
  (*record.mutable_token() = std::move(token)).set_revoked(true);
  pb::Token view = ViewOfToken(call.services, record.token());
  call.services.engine.Stage(std::move(record));
  Audit(call.services.engine, call.caller, {"token.revoke", view.id(), "", view.user()});
  return view;
}

// An earlier account's are left out.
Result<std::vector<pb::SecretRecord>> SecretsOfCaller(const AccountCall& call) {
  MUSTER_ASSIGN(std::vector<pb::SecretRecord> secrets,
                call.services.engine.store().Secrets(call.caller.user));
  std::erase_if(
      secrets, [&](const pb::SecretRecord& each) { return !call.caller.Owns(each.user(), each.last_job()); });
  return secrets;
}

}  // namespace

Status CreateToken(const AccountCall& call, const pb::CreateTokenRequest& request,
                   const Reply<pb::Token>& reply) {
  MUSTER_TRY(CheckMayCreate(call.caller, request));
  const std::string& user = request.user().empty() ? call.caller.user : request.user();
  MUSTER_TRY(jobspec::CheckUserName(user));
  MUSTER_TRY(jobspec::CheckText(request.note(), jobspec::kMaxNameBytes));
  std::chrono::microseconds lifetime = request.join() ? 1h : 30 * 24h;
  if (request.ttl_s() != 0) lifetime = std::chrono::seconds(request.ttl_s());
  if (const Millis longest = call.services.access.rules().max_token_ttl;
      std::chrono::seconds(request.ttl_s()) > longest) {
    return Invalid(Format("a token lives for at most {} on this cluster", FormatDuration(longest)),
                   "lower --ttl, or have max_token_ttl raised");
  }
  if (core::UserOf(call.services.engine.uncommitted(), user).disabled())
    return Error{ErrorCode::kConflict, user + " is disabled", "`muster admin user enable` undoes that"};
  pb::TokenRecord token;
  token.set_join(request.join());
  token.set_user(user);
  token.set_limited(!call.caller.admin || (user != call.caller.user && !request.admin()));
  token.set_note(request.note());
  return ReplyWithNewToken(call, std::move(token), lifetime, reply);
}

Status CreateSignIn(const AccountCall& call, const pb::CreateSignInRequest& /*request*/,
                    const Reply<pb::SignIn>& reply) {
  if (call.caller.is_session)
    return Error{ErrorCode::kDenied, "a console's token cannot sign in again", "run `muster web`"};
  pb::SignIn sign_in;
  sign_in.set_code(call.services.access.IssueCode(call.caller));
  sign_in.set_url(call.services.urls.console + "/#code=" + sign_in.code());
  reply(sign_in);
  return {};
}

Status RedeemSignIn(const AccountCall& call, const pb::RedeemSignInRequest& /*request*/,
                    const Reply<pb::Token>& reply) {
  call.services.access.SpendCode(call.caller);
  pb::TokenRecord token;
  token.set_user(call.caller.user);
  token.set_limited(!call.caller.admin);
  token.set_note("web console");
  token.set_session(true);
  return ReplyWithNewToken(call, std::move(token), kSessionLifetime, reply);
}

Status ListTokens(const AccountCall& call, const pb::ListTokensRequest& request,
                  const Reply<pb::ListTokensResponse>& reply) {
  MUSTER_ASSIGN(std::vector<pb::TokenRecord> tokens,
                call.services.engine.store().Tokens(request.page_token(), kMaxPageTokens + 1));
  pb::ListTokensResponse response;
  if (tokens.size() > kMaxPageTokens) {
    response.set_next_page_token(tokens.back().sha256().substr(0, kTokenIdDigits));
    tokens.pop_back();
  }
  std::erase_if(tokens, [&](const pb::TokenRecord& each) {
    return !call.caller.MayAccess(each.user(), each.last_job());
  });
  for (const pb::TokenRecord& token : tokens) *response.add_tokens() = ViewOfToken(call.services, token);
  call.services.access.CheckTokens(std::move(tokens),
                                   [response, reply](const std::vector<bool>& accepted) mutable {
                                     for (int at = 0; std::cmp_less(at, accepted.size()); ++at) {
                                       if (!accepted[at] && response.tokens(at).state() == "valid")
                                         response.mutable_tokens(at)->set_state("void");
                                     }
                                     reply(std::move(response));
                                   });
  return {};
}

Status RevokeToken(const AccountCall& call, const pb::RevokeTokenRequest& request,
                   const Reply<pb::Token>& reply) {
  MUSTER_ASSIGN(const std::vector<pb::TokenRecord> found,
                call.services.engine.store().Tokens(request.id(), 1));
  if (found.empty() || TokenView(found[0], call.services.loop.WallMicros()).id() != request.id() ||
      !call.caller.MayAccess(found[0].user(), found[0].last_job())) {
    return Error{ErrorCode::kNotFound, "you have no token with the id " + Quoted(request.id()),
                 "`muster admin token list` shows them"};
  }
  return ReplyAfterCommit<pb::Token>(call, Revoke(call, found[0]), reply);
}

Status RevokeUserTokens(const AccountCall& call, const pb::RevokeUserTokensRequest& request,
                        const Reply<pb::ListTokensResponse>& reply) {
  MUSTER_TRY(jobspec::CheckUserName(request.user()));
  if (!call.caller.admin && request.user() != call.caller.user)
    return Error{ErrorCode::kDenied, "only an administrator may revoke another user's tokens"};
  // The tokens of the open batch must be among them.
  call.services.engine.AfterCommit([call, user = request.user(), reply] {
    const auto tokens = call.services.engine.store().Tokens("", SIZE_MAX);
    if (!tokens.ok()) return reply(tokens.error());
    pb::ListTokensResponse response;
    for (const pb::TokenRecord& token : *tokens) {
      if ((token.user() == user || IssuerOf(token) == user) &&
          call.caller.MayAccess(user, token.last_job()) &&
          TokenView(token, call.services.loop.WallMicros()).state() == "valid")
        *response.add_tokens() = Revoke(call, token);
    }
    call.services.engine.WhenCommitted([response, reply](const Committed&) { reply(response); });
  });
  return {};
}

Status SetSecret(const AccountCall& call, const pb::SetSecretRequest& request,
                 const Reply<pb::Secret>& reply) {
  MUSTER_TRY(jobspec::CheckSecretName(request.name()));
  // Its own error would quote the value.
  if (!jobspec::CheckText(request.value(), kMaxSecretBytes).ok()) {
    return Invalid("a secret is text of at most 64 KiB", "encode other data with base64");
  }
  MUSTER_ASSIGN(const std::vector<pb::SecretRecord> held, SecretsOfCaller(call));
  if (held.size() >= kMaxSecrets && std::ranges::count(held, request.name(), &pb::SecretRecord::name) == 0) {
    return Error{ErrorCode::kConflict, Format("you have the limit of {} secrets", kMaxSecrets),
                 "remove some with `muster secret rm`"};
  }
  pb::Record record;
  pb::SecretRecord& secret = *record.mutable_secret();
  secret.set_user(call.caller.user);
  secret.set_name(request.name());
  secret.set_value(request.value());
  secret.set_last_job(call.services.engine.uncommitted().cluster.last_job());
  *secret.mutable_updated_at() = ToTimestamp(call.services.loop.WallMicros());
  call.services.engine.Stage(record);
  return ReplyAfterCommit<pb::Secret>(call, SecretView(secret), reply);
}

Status ListSecrets(const AccountCall& call, const pb::ListSecretsRequest& /*request*/,
                   const Reply<pb::ListSecretsResponse>& reply) {
  MUSTER_ASSIGN(const std::vector<pb::SecretRecord> secrets, SecretsOfCaller(call));
  pb::ListSecretsResponse response;
  for (const pb::SecretRecord& secret : secrets) *response.add_secrets() = SecretView(secret);
  reply(std::move(response));
  return {};
}

Status RemoveSecret(const AccountCall& call, const pb::RemoveSecretRequest& request,
                    const Reply<pb::Secret>& reply) {
  const auto apply = [&]() -> Result<uint64_t> {
    pb::Record record;
    MUSTER_ASSIGN(*record.mutable_secret(),
                  FindSecret(call.services.engine.store(), call.caller.user, request.name()));
    record.mutable_secret()->clear_value();
    call.services.engine.Stage(std::move(record));
    return 0;
  };
  pb::Secret removed;
  removed.set_name(request.name());
  return ApplyOnce(call, request.request_key(), request, apply,
                   [removed, reply](const Committed&, uint64_t) { reply(removed); });
}

Status JoinNode(const AccountCall& call, const pb::JoinNodeRequest& request,
                const Reply<pb::JoinNodeResponse>& reply) {
  MUSTER_ASSIGN(const pb::JoinNodeResponse response, call.services.authority.JoinNode(request));
  if (call.caller.proof != Caller::Proof::kNode)
    Audit(call.services.engine, call.caller, {"node.join", request.node()});
  return ReplyAfterCommit<pb::JoinNodeResponse>(call, response, reply);
}

Status RenewCertificate(const AccountCall& call, const pb::JoinNodeRequest& request,
                        const Reply<pb::JoinNodeResponse>& reply) {
  if (request.node() != call.caller.user) {
    return Error{ErrorCode::kDenied, "a node can renew only its own certificate"};
  }
  return JoinNode(call, request, reply);
}

}  // namespace muster::scheduler

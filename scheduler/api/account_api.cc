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
  return ReplyAfterCommit(
      call,
      IssueToken(services.engine, services.authority, std::move(token), services.loop.WallMicros(), lifetime),
      reply);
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
  token.set_parent_sha256(call.caller.token_sha256);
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
  for (const pb::TokenRecord& token : tokens) {
    if (call.caller.MayAccess(token.user()))
      *response.add_tokens() = TokenView(token, call.services.loop.WallMicros());
  }
  reply(std::move(response));
  return {};
}

Status RevokeToken(const AccountCall& call, const pb::RevokeTokenRequest& request,
                   const Reply<pb::Token>& reply) {
  MUSTER_ASSIGN(const std::vector<pb::TokenRecord> found,
                call.services.engine.store().Tokens(request.id(), 1));
  if (found.empty() || TokenView(found[0], call.services.loop.WallMicros()).id() != request.id() ||
      !call.caller.MayAccess(found[0].user())) {
    return Error{ErrorCode::kNotFound, "you have no token with the id " + Quoted(request.id()),
                 "`muster admin token list` shows them"};
  }
  pb::Record record;
  *record.mutable_token() = found[0];
  record.mutable_token()->set_revoked(true);
  call.services.engine.Stage(record);
  return ReplyAfterCommit<pb::Token>(call, TokenView(record.token(), call.services.loop.WallMicros()), reply);
}

Status SetSecret(const AccountCall& call, const pb::SetSecretRequest& request,
                 const Reply<pb::Secret>& reply) {
  MUSTER_TRY(jobspec::CheckSecretName(request.name()));
  // Its own error would quote the value.
  if (!jobspec::CheckText(request.value(), kMaxSecretBytes).ok()) {
    return Invalid("a secret is text of at most 64 KiB", "encode other data with base64");
  }
  MUSTER_ASSIGN(const std::vector<pb::SecretRecord> held,
                call.services.engine.store().Secrets(call.caller.user));
  if (held.size() >= kMaxSecrets && std::ranges::count(held, request.name(), &pb::SecretRecord::name) == 0) {
    return Error{ErrorCode::kConflict, Format("you have the limit of {} secrets", kMaxSecrets),
                 "remove some with `muster secret rm`"};
  }
  pb::Record record;
  pb::SecretRecord& secret = *record.mutable_secret();
  secret.set_user(call.caller.user);
  secret.set_name(request.name());
  secret.set_value(request.value());
  *secret.mutable_updated_at() = ToTimestamp(call.services.loop.WallMicros());
  call.services.engine.Stage(record);
  return ReplyAfterCommit<pb::Secret>(call, SecretView(secret), reply);
}

Status ListSecrets(const AccountCall& call, const pb::ListSecretsRequest& /*request*/,
                   const Reply<pb::ListSecretsResponse>& reply) {
  MUSTER_ASSIGN(const std::vector<pb::SecretRecord> secrets,
                call.services.engine.store().Secrets(call.caller.user));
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
  return ReplyAfterCommit(call, call.services.authority.JoinNode(request), reply);
}

Status RenewCertificate(const AccountCall& call, const pb::JoinNodeRequest& request,
                        const Reply<pb::JoinNodeResponse>& reply) {
  if (request.node() != call.caller.user) {
    return Error{ErrorCode::kDenied, "a node can renew only its own certificate"};
  }
  return JoinNode(call, request, reply);
}

}  // namespace muster::scheduler

// The methods for tokens, secrets, signing in, and nodes that join.
#pragma once

#include "proto/api.pb.h"
#include "proto/console_api.pb.h"
#include "scheduler/api/call.h"

namespace muster::scheduler {

struct AccountServices {
  net::Executor& loop;
  Engine& engine;
  const Urls& urls;
  Authority& authority;
  Access& access;
  AuditThrottle looks = {};
};
using AccountCall = Call<AccountServices>;

Method<AccountServices, pb::CreateTokenRequest, pb::Token> CreateToken;
Method<AccountServices, pb::CreateSignInRequest, pb::SignIn> CreateSignIn;
Method<AccountServices, pb::RedeemSignInRequest, pb::Token> RedeemSignIn;
Method<AccountServices, pb::ListTokensRequest, pb::ListTokensResponse> ListTokens;
Method<AccountServices, pb::RevokeTokenRequest, pb::Token> RevokeToken;
Method<AccountServices, pb::RevokeUserTokensRequest, pb::ListTokensResponse> RevokeUserTokens;
Method<AccountServices, pb::SetSecretRequest, pb::Secret> SetSecret;
Method<AccountServices, pb::ListSecretsRequest, pb::ListSecretsResponse> ListSecrets;
Method<AccountServices, pb::RemoveSecretRequest, pb::Secret> RemoveSecret;
Method<AccountServices, pb::JoinNodeRequest, pb::JoinNodeResponse> JoinNode;
Method<AccountServices, pb::JoinNodeRequest, pb::JoinNodeResponse> RenewCertificate;

}  // namespace muster::scheduler

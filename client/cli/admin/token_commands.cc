#include <algorithm>

#include "client/cli/admin/commands.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/net/pki.h"

namespace muster::cli {
namespace {

std::vector<Flag> CreateFlags() {
  return {
      {.name = "user", .letter = 'u', .value = "NAME", .help = "For this user (default: you)"},
      {.name = "admin", .help = "With an administrator's rights, which an administrator's own has anyway"},
      {.name = "join", .help = "A token that lets nodes join, and nothing else"},
      {.name = "ttl", .value = "DURATION", .help = "How long it holds (default: 1h with --join, else 30d)"},
      {.name = "note", .value = "TEXT", .help = "Shown in `muster admin token list`"}};
}

Result<int> Create(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  // An unset shell variable must not give away an administrator's own rights.
  if (given.Has("user") && given.Value("user").empty()) return Invalid("--user is empty");
  if (given.Has("join") && (given.Has("user") || given.Has("admin"))) {
    return Invalid("a join token is no user's", "drop --user and --admin");
  }
  pb::CreateTokenRequest request;
  request.set_join(given.Has("join"));
  request.set_user(Printable(given.Value("user")));
  request.set_admin(given.Has("admin"));
  request.set_note(Printable(given.Value("note")));
  if (given.Has("ttl")) {
    MUSTER_ASSIGN(const Millis ttl, given.Duration("ttl"));
    if (ttl < std::chrono::seconds(1)) return Invalid("--ttl must be at least 1s");
    request.set_ttl_s(static_cast<uint32_t>(ttl.count() / 1000));
  }
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::Token token, client.Call<pb::Token>("CreateToken", request));
  given.Has("json") ? PrintJson(token) : Print(token.token() + "\n");
  Note(Format("{} token {} of {} holds until {}", token.kind(), token.id(), token.user(),
              FormatLocal(token.expires_at())));
  return 0;
}

Result<int> List(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(pb::ListTokensResponse listing, client::ListAllTokens(client));
  std::stable_sort(listing.mutable_tokens()->begin(), listing.mutable_tokens()->end(),
                   [](const pb::Token& a, const pb::Token& b) {
                     return ToMicros(a.created_at()) < ToMicros(b.created_at());
                   });
  Table table({"ID", "USER", "KIND", "STATE", "EXPIRES", "ISSUER", "NOTE"});
  for (const pb::Token& token : listing.tokens()) {
    table.Add({token.id(),
               token.user(),
               token.kind(),
               {token.state(), token.state() == "valid" ? Style::kGood : Style::kDim},
               FormatLocal(token.expires_at()),
               token.issuer().empty() ? "-" : token.issuer(),
               token.note()});
  }
  given.Has("json") ? PrintJson(listing, "tokens") : Print(table.Text());
  return 0;
}

Result<int> RevokeAllOfUser(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  pb::RevokeUserTokensRequest request;
  request.set_user(Printable(given.Value("user")));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const auto done, client.Call<pb::ListTokensResponse>("RevokeUserTokens", request));
  Note("revoked " + Count(done.tokens_size(), "token"));
  if (given.Has("json")) PrintJson(done, "tokens");
  return 0;
}

Result<int> Revoke(const ParsedFlags& given) {
  if (given.Has("user")) return RevokeAllOfUser(given);
  constexpr size_t kIdDigits = 12;
  if (given.words.empty()) return Invalid("no token is named", "`muster admin token list` shows their ids");
  MUSTER_ASSIGN(client::Client client, Connect());
  pb::ListTokensResponse done;
  for (const std::string& word : given.words) {
    pb::RevokeTokenRequest request;
    request.set_id(word.starts_with("mst_") ? net::Sha256(word).substr(0, kIdDigits) : Printable(word));
    const auto token = client.Call<pb::Token>("RevokeToken", request);
    if (IsMissing(token)) {
      Report(token.error());
      continue;
    }
    MUSTER_ASSIGN(*done.add_tokens(), token);
    Note(Format("revoked token {} of {}", token->id(), token->user()));
  }
  if (given.Has("json")) PrintJson(done, "tokens");
  return std::cmp_equal(done.tokens_size(), given.words.size()) ? 0 : 1;
}

}  // namespace

std::vector<Command> TokenCommands() {
  return {{.name = "admin token create",
           .summary = "Print a new token, for `muster login` or for a node to join with",
           .usage = {"[OPTIONS]"},
           .flags = CreateFlags,
           .run = Create,
           .details = "On a host of the cluster, every user can make one of their own."},
          {.name = "admin token list",
           .summary = "List your tokens or, for an administrator, all",
           .usage = {"[OPTIONS]"},
           .run = List},
          {.name = "admin token revoke",
           .summary = "Make tokens void",
           .usage = {"ID...", "TOKEN...", "--user NAME"},
           .flags =
               [] {
                 return std::vector<Flag>{{.name = "user",
                                           .letter = 'u',
                                           .value = "NAME",
                                           .help = "All that this user has, or has made for others"}};
               },
           .run = Revoke}};
}

}  // namespace muster::cli

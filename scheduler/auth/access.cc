#include "scheduler/auth/access.h"

#include <unistd.h>

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "jobspec/model/spec.h"
#include "jobspec/model/validation.h"
#include "scheduler/core/recall.h"

namespace muster::scheduler {
namespace {

using Proof = Caller::Proof;

constexpr Millis kNameLifetime = std::chrono::minutes(1);
constexpr Millis kCodeLifetime = std::chrono::minutes(5);
constexpr size_t kMaxCodesPerUser = 16;
constexpr std::string_view kCodePrefix = "msc_";

Error Unauthenticated(std::string why) {
  return {ErrorCode::kUnauthenticated, std::move(why),
          "get one on the scheduler's host, with `muster admin token create`"};
}

// It may ask a directory service. Some of those, when they are down, say that there is no such user.
Result<Caller> LookUpCaller(uid_t uid, const std::vector<std::string>& admins) {
  MUSTER_ASSIGN(const Account account, FindAccountOfUid(uid));
  const auto names_it = [&](const std::string& admin) {
    return admin.starts_with('@') ? IsInGroup(account, admin.substr(1)) : admin == account.name;
  };
  return Caller{Proof::kKernel, account.name, uid == 0 || std::ranges::any_of(admins, names_it)};
}

}  // namespace

Access::Access(net::Executor& loop, Engine& engine, const Authority& authority, AccessRules rules)
    : loop_(loop),
      engine_(engine),
      authority_(authority),
      rules_(std::move(rules)),
      owner_(LookUpAccount(geteuid())) {}

bool Access::IsSubmitHost(const std::string& node) const {
  return !rules_.single_user && std::ranges::any_of(rules_.submit_hosts, [&](const std::string& name) {
    return name == node || name == "*";
  });
}

Result<std::optional<Caller>> Access::IdentifyAtOnce(const net::Peer& peer,
                                                     const std::string& authorization) const {
  if (!peer.uid) {
    MUSTER_ASSIGN(Caller caller, IdentifyRemote(peer, authorization));
    return std::optional(std::move(caller));
  }
  if (*peer.uid == owner_.uid) return std::optional(Caller{Proof::kKernel, owner_.name, true});
  if (rules_.single_user) {
    return Error{ErrorCode::kDenied, "this cluster serves only " + owner_.name,
                 "start your own with `muster up`"};
  }
  const auto known = known_.find(*peer.uid);
  if (known == known_.end() || known->second.until < loop_.Now()) return std::optional<Caller>();
  MUSTER_TRY(jobspec::CheckUserName(known->second.caller.user));
  return std::optional(known->second.caller);
}

void Access::Identify(const net::Peer& peer, const std::string& authorization, Done done) {
  const auto caller = IdentifyAtOnce(peer, authorization);
  if (!caller.ok()) return done(caller.error());
  if (const std::optional<Caller>& known = *caller) return done(*known);
  const uid_t uid = peer.uid.value_or(-1);
  waiting_[uid].push_back(std::move(done));
  if (waiting_[uid].size() > 1) return;
  worker_.Post([this, uid, admins = rules_.admins] {
    loop_.Post([this, uid, admins, found = LookUpCaller(uid, admins)] {
      // Else it is looked up again, under the new rules.
      if (found.ok() && admins == rules_.admins) known_[uid] = {*found, loop_.Now() + kNameLifetime};
      const auto entry = waiting_.extract(uid);
      for (Done& waiter : entry.mapped()) found.ok() ? Identify({uid}, "", std::move(waiter)) : waiter(found);
    });
  });
}

std::string Access::IssueCode(Caller caller) {
  const Millis now = loop_.Now();
  std::erase_if(codes_, [&](const auto& entry) { return entry.second.until < now; });
  std::multimap<Millis, std::string> own;
  for (const auto& [hash, known] : codes_) {
    if (known.caller.user == caller.user) own.emplace(known.until, hash);
  }
  if (own.size() >= kMaxCodesPerUser) codes_.erase(own.begin()->second);
  std::string code = std::string(kCodePrefix) + Hex(RandomBytes(16));
  caller.proof = Proof::kSignInCode;
  caller.code_sha256 = net::Sha256(code);
  codes_[caller.code_sha256] = {caller, now + kCodeLifetime};
  return code;
}

void Access::SetAdmins(std::vector<std::string> admins) {
  rules_.admins = std::move(admins);
  known_.clear();
}

Result<Caller> Access::IdentifyRemote(const net::Peer& peer, std::string_view authorization) const {
  const size_t space = std::min(authorization.find(' '), authorization.size());
  const std::string scheme = Lower(authorization.substr(0, space));
  const std::string word(Trim(authorization.substr(space)));
  if (scheme == "bearer") return IdentifyToken(word);
  if (!peer.certificate) return Unauthenticated("the request has no token");
  MUSTER_ASSIGN(const std::string node, authority_.IdentifyNode(peer));
  if (scheme != "vouch") return Caller{Proof::kNode, node};
  if (!IsSubmitHost(node)) {
    return Error{ErrorCode::kDenied, node + " is not one of the scheduler's submit_hosts",
                 "use `muster login`"};
  }
  MUSTER_TRY(jobspec::CheckUserName(word));
  // Their jobs would be administrators on the scheduler's own host.
  if (word == "root" || word == owner_.name) {
    return Error{ErrorCode::kDenied, "a submit host cannot vouch for " + word,
                 "work as another user, or on the scheduler's host"};
  }
  return Caller{Proof::kVouched, word};
}

Result<Caller> Access::IdentifyToken(std::string_view token) const {
  if (const auto parts = Split(token, '_'); parts.size() == 4) {
    return IdentifyJob(token, ParseDigits(parts[3]).value_or(0));
  }
  if (token.starts_with(kCodePrefix)) {
    const auto code = codes_.find(net::Sha256(token));
    if (code != codes_.end() && code->second.until >= loop_.Now()) return code->second.caller;
    return Error{ErrorCode::kUnauthenticated, "that address has been used, or is over 5 minutes old",
                 "`muster web` prints a new one"};
  }
  MUSTER_ASSIGN(const pb::TokenRecord record, FindValidToken(net::Sha256(token)));
  if (!record.parent_sha256().empty()) MUSTER_TRY(FindValidToken(record.parent_sha256()));
  return Caller{.proof = record.join() ? Proof::kJoinToken : Proof::kToken,
                .user = record.user(),
                .admin = !record.join() && !record.limited(),
                .token_sha256 = record.sha256(),
                .is_session = record.session()};
}

Result<pb::TokenRecord> Access::FindValidToken(const std::string& sha256) const {
  auto record = engine_.store().Token(sha256);
  if (IsMissing(record)) return Unauthenticated("this cluster does not know the token");
  MUSTER_TRY(record);
  if (record->revoked()) return Unauthenticated("the token has been revoked");
  if (ToMicros(record->expires_at()) < loop_.WallMicros()) {
    return Unauthenticated("the token expired at " + FormatUtc(record->expires_at()));
  }
  return record;
}

// Compared by hash, so that the time it takes tells nothing.
Result<Caller> Access::IdentifyJob(std::string_view token, uint64_t job) const {
  const auto found = engine_.uncommitted().jobs.find(job);
  if (found == engine_.uncommitted().jobs.end() || jobspec::IsFinal(found->second.state()) ||
      found->second.remove_requested() || !found->second.has_attempt() ||
      net::Sha256(token) != net::Sha256(authority_.JobToken(job, found->second.attempt().uid()))) {
    MUSTER_TRY(core::CheckNoRecallIsDue(engine_.uncommitted(), job));
    return Error{ErrorCode::kUnauthenticated,
                 Format("the token is not that of the newest attempt of job {}, or the job has ended", job)};
  }
  return Caller{Proof::kJobToken, found->second.user(), false, job, found->second.attempt().uid()};
}

}  // namespace muster::scheduler

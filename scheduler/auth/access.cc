#include "scheduler/auth/access.h"

#include <unistd.h>

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "jobspec/model/spec.h"
#include "jobspec/model/validation.h"
#include "scheduler/auth/tokens.h"
#include "scheduler/core/recall.h"

namespace muster::scheduler {
namespace {

using Proof = Caller::Proof;

constexpr Millis kCodeLifetime = std::chrono::minutes(5);
constexpr size_t kMaxCodesPerUser = 16;
constexpr std::string_view kCodePrefix = "msc_";

Error Unauthenticated(std::string why) {
  return {ErrorCode::kUnauthenticated, std::move(why),
          "get one on the scheduler's host, with `muster admin token create`"};
}

// `key` is what the Directory lacks, or empty if a commit is awaited.
Error NotKnownYet(std::string key) { return {ErrorCode::kInterrupted, std::move(key)}; }
bool IsNotKnownYet(const auto& result) {
  return !result.ok() && result.error().code == ErrorCode::kInterrupted;
}

std::string OwnBootId() {
  const auto id = ReadFile("/proc/sys/kernel/random/boot_id", 1024);
  return id.ok() ? std::string(Trim(*id)) : "";
}

}  // namespace

Access::Access(net::Executor& loop, Engine& engine, const Authority& authority, const Config& config,
               HostAccounts accounts)
    : loop_(loop),
      engine_(engine),
      authority_(authority),
      config_(config),
      accounts_(accounts),
      owner_(LookUpAccount(geteuid())),
      host_key_(core::SchedulerHostKey(HostName())),
      boot_id_(OwnBootId()),
      directory_(loop),
      watch_(loop) {
  OnRulesChanged();
  if (accounts == HostAccounts::kUsed && !config.access.single_user) WatchAccounts();
}

bool Access::IsSubmitHost(const std::string& node) const {
  return !rules().single_user && std::ranges::any_of(rules().submit_hosts, [&](const std::string& name) {
    return name == node || name == "*";
  });
}

Result<std::optional<Caller>> Access::IdentifyAtOnce(const net::Peer& peer,
                                                     const std::string& authorization) {
  asked_at_ = loop_.Now();
  auto caller = IdentifyPeer(peer, authorization);
  if (IsNotKnownYet(caller)) return std::optional<Caller>();
  MUSTER_TRY(caller);
  caller->sees_commands = rules().show_commands;
  return std::optional(std::move(*caller));
}

void Access::Identify(const net::Peer& peer, const std::string& authorization, Done done) {
  const auto known = IdentifyAtOnce(peer, authorization);
  if (!known.ok()) return done(known.error());
  if (const std::optional<Caller>& caller = *known) return done(*caller);
  const auto found = std::make_shared<Caller>();
  const auto attempt = [this, peer, authorization, found]() -> Status {
    MUSTER_ASSIGN(*found, IdentifyPeer(peer, authorization));
    found->sees_commands = rules().show_commands;
    return {};
  };
  Retry(attempt, [found, done = std::move(done)](const Status& status) {
    status.ok() ? done(*found) : done(status.error());
  });
}

void Access::CheckTokens(std::vector<pb::TokenRecord> tokens,
                         const std::function<void(std::vector<bool>)>& done) {
  const auto accepted = std::make_shared<std::vector<bool>>();
  const auto attempt = [this, accepted,
                        all = std::make_shared<decltype(tokens)>(std::move(tokens))]() -> Status {
    while (accepted->size() < all->size()) {
      const Result<Caller> caller = CheckToken(all->at(accepted->size()));
      if (IsNotKnownYet(caller)) return caller.error();
      accepted->push_back(caller.ok());
    }
    return {};
  };
  Retry(attempt, [accepted, done](const Status&) { done(*accepted); });
}

void Access::Retry(const std::function<Status()>& attempt, const Directory::Done& done,
                   std::optional<Millis> asked_at) {
  asked_at_ = asked_at.value_or(loop_.Now());
  const Status status = attempt();
  if (!IsNotKnownYet(status)) return done(status);
  const auto again = [this, attempt, done, since = asked_at_](const Status& fetched) {
    fetched.ok() ? Retry(attempt, done, since) : done(fetched);
  };
  if (status.error().message.empty()) return engine_.AfterCommit([again] { again({}); });
  directory_.Fetch(status.error().message, again);
}

void Access::Refresh(const std::string& user) {
  const auto check = [this, user]() -> Status {
    MUSTER_TRY(CheckUser(user));
    return {};
  };
  Retry(check, [](const Status&) {});
}

// The jobs of an account that has been replaced must not start under the new one, even if nobody calls.
void Access::WatchAccounts() {
  static constexpr Millis kLookUpEvery = std::chrono::minutes(1);
  watch_.Start(std::chrono::seconds(1), [this] {
    WatchAccounts();
    directory_.CheckFiles();
    if (directory_.version() == watched_version_ && loop_.Now() < watched_at_ + kLookUpEvery) return;
    watched_version_ = directory_.version();
    watched_at_ = loop_.Now();
    for (const auto& [user, jobs] : std::map(engine_.uncommitted().jobs_by_user)) Refresh(user);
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

void Access::OnRulesChanged() {
  std::set<std::string> groups;
  const auto add = [&](const auto& names) {
    std::ranges::copy_if(names, std::inserter(groups, groups.end()),
                         [](const std::string& name) { return name.starts_with('@'); });
  };
  add(rules().admins);
  for (const auto& [name, queue] : config_.core.rules.queues) add(queue.users);
  for (const auto& [name, project] : config_.core.rules.projects) add(project.users);
  for (const auto& [name, reservation] : engine_.uncommitted().policy.calendar().reservations())
    add(reservation.users());
  directory_.SetGroups(std::move(groups));
}

Result<HostAccount> Access::FindAccount(const std::string& key) const {
  if (accounts_ == HostAccounts::kNone) return HostAccount{key};
  const HostAccount* account = directory_.Find(key, asked_at_);
  if (account == nullptr) return NotKnownYet(key);
  return *account;
}

Status Access::NoteAccount(core::SeeUser seen) {
  const pb::UserRecord& record = core::UserOf(engine_.uncommitted(), seen.user);
  const auto uid = record.uids().find(seen.host);
  if (uid != record.uids().end() && uid->second == seen.uid &&
      (!seen.groups || std::ranges::equal(*seen.groups, record.groups())))
    return {};
  const std::string user = seen.user;
  const uint64_t first_job = record.first_job();
  MUSTER_TRY(engine_.Apply(std::move(seen)));
  // Methods read the store to tell what is the earlier account's.
  if (core::UserOf(engine_.uncommitted(), user).first_job() != first_job) {
    uncommitted_.insert(user);
    engine_.AfterCommit([this, user] { uncommitted_.erase(user); });
  }
  return {};
}

Result<Caller> Access::CheckUser(const std::string& name, uint64_t origin) {
  const bool is_host_admin = name == owner_.name || name == "root";
  Caller caller{Proof::kKernel, name, is_host_admin};
  if (is_host_admin && directory_.groups().empty()) return caller;
  MUSTER_TRY(jobspec::CheckUserName(name));
  if (accounts_ == HostAccounts::kUsed) directory_.CheckFiles();
  MUSTER_ASSIGN(const HostAccount account, FindAccount(name));
  // Nobody could let these two back in.
  if (account.uid)
    MUSTER_TRY(NoteAccount({name, host_key_, is_host_admin ? 0 : *account.uid, account.groups}));
  if (is_host_admin) return caller;
  if (uncommitted_.contains(name)) return NotKnownYet("");
  const pb::UserRecord& record = core::UserOf(engine_.uncommitted(), name);
  const auto refuse = [&](const std::string& what, std::string hint = "ask an administrator") {
    return Error{ErrorCode::kDenied, Format("the account of {} {}", name, what), std::move(hint)};
  };
  if (record.disabled())
    return refuse(record.removed() ? "has been removed from Muster" : "is disabled in Muster");
  if (account.has_expired) return refuse("has expired");
  if (!account.uid && record.uids().contains(host_key_))
    return refuse("no longer exists on the scheduler's host",
                  "if its directory service is down, try again later");
  if (origin < record.first_job()) return refuse("is not the one that had this name then");
  caller.admin = policy::Person{name, account.groups}.IsAmong(rules().admins);
  caller.first_job = record.first_job();
  return caller;
}

Result<Caller> Access::IdentifyPeer(const net::Peer& peer, std::string_view authorization) {
  if (peer.uid == owner_.uid) return CheckUser(owner_.name);
  if (peer.uid && rules().single_user)
    return Error{ErrorCode::kDenied, "this cluster serves only " + owner_.name,
                 "start your own with `muster up`"};
  if (peer.uid) {
    directory_.CheckFiles();
    MUSTER_ASSIGN(const HostAccount account, FindAccount(Directory::KeyOfUid(*peer.uid)));
    return CheckUser(*peer.uid == 0 ? "root" : account.name);
  }
  const size_t space = std::min(authorization.find(' '), authorization.size());
  const std::string scheme = Lower(authorization.substr(0, space));
  const std::string_view word = Trim(authorization.substr(space));
  if (scheme == "bearer") return IdentifyToken(word);
  if (!peer.certificate) return Unauthenticated("the request has no token");
  // No node's name has that form, so only a scheduler, with the authority's key, has such a certificate.
  if (scheme == "vouch" && peer.certificate->name.starts_with(core::SchedulerHostKey("")))
    return IdentifyOnStandby(peer.certificate->name, word);
  MUSTER_ASSIGN(const std::string node, authority_.IdentifyNode(peer));
  return scheme == "vouch" ? IdentifyVouched(node, word) : Caller{Proof::kNode, node};
}

// The user has the same rights there as on this host's socket.
Result<Caller> Access::IdentifyOnStandby(const std::string& host_key, std::string_view word) {
  const std::vector<std::string_view> parts = Split(word, ':');
  const std::string name(parts[0]);
  if (name != owner_.name && rules().single_user)
    return Error{ErrorCode::kDenied, "this cluster serves only " + owner_.name};
  if (name != owner_.name && name != "root") {
    if (const Result<Caller> known = CheckUser(name); IsNotKnownYet(known)) return known.error();
    MUSTER_TRY(jobspec::CheckUserName(name));
    MUSTER_TRY(NoteAccount({name, host_key, static_cast<uint32_t>(ParseDigits(parts.back()).value_or(0))}));
  }
  MUSTER_ASSIGN(Caller caller, CheckUser(name));
  caller.is_from_standby = true;
  return caller;
}

// `word` is NAME:UID, or from an agent of 0.1.0 just NAME.
Result<Caller> Access::IdentifyVouched(const std::string& node, std::string_view word) {
  if (!IsSubmitHost(node))
    return Error{ErrorCode::kDenied, node + " is not one of the scheduler's submit_hosts",
                 "use `muster login`"};
  const std::vector<std::string_view> parts = Split(word, ':');
  const std::string name(parts[0]);
  MUSTER_TRY(jobspec::CheckUserName(name));
  // Their jobs would be administrators on the scheduler's own host.
  if (name == "root" || name == owner_.name) {
    return Error{ErrorCode::kDenied, "a submit host cannot vouch for " + name,
                 "work as another user, or on the scheduler's host"};
  }
  // The scheduler's host has the first word on whether the account is a new one.
  if (const Result<Caller> known = CheckUser(name); IsNotKnownYet(known)) return known.error();
  if (const auto uid = parts.size() == 2 ? ParseDigits(parts[1]) : std::nullopt)
    MUSTER_TRY(NoteAccount({name, node, static_cast<uint32_t>(*uid)}));
  MUSTER_ASSIGN(Caller caller, CheckUser(name));
  const auto runs_jobs_here = [&](const auto& entry) {
    const pb::NodeRecord& record = entry.second.record;
    return record.inventory().cpus() > 0 &&
           (record.boot_id() == boot_id_ || scheduler_hosts_.contains(record.name()) ||
            scheduler_hosts_.contains(record.inventory().address()));
  };
  caller.proof = Proof::kVouched;
  caller.node = node;
  caller.only_looks =
      std::exchange(caller.admin, false) && std::ranges::any_of(engine_.uncommitted().nodes, runs_jobs_here);
  return caller;
}

Result<Caller> Access::IdentifyToken(std::string_view token) {
  if (const auto parts = Split(token, '_'); parts.size() == 4)
    return IdentifyJob(token, ParseDigits(parts[3]).value_or(0));
  if (!token.starts_with(kCodePrefix)) return CheckToken(net::Sha256(token));
  const auto code = codes_.find(net::Sha256(token));
  if (code == codes_.end() || code->second.until < loop_.Now()) {
    return Error{ErrorCode::kUnauthenticated, "that address has been used, or is over 5 minutes old",
                 "`muster web` prints a new one"};
  }
  MUSTER_TRY(CheckUser(code->second.caller.user, code->second.caller.first_job));
  return code->second.caller;
}

Result<Caller> Access::CheckToken(const std::string& sha256) {
  const auto token = engine_.store().Token(sha256);
  if (IsMissing(token)) return Unauthenticated("this cluster does not know the token");
  MUSTER_TRY(token);
  return CheckToken(*token);
}

Result<Caller> Access::CheckToken(const pb::TokenRecord& token) {
  if (token.revoked()) return Unauthenticated("the token has been revoked");
  if (const int64_t expiry = ExpiryOf(token, rules().max_token_ttl); expiry < loop_.WallMicros())
    return Unauthenticated("the token expired at " + FormatUtc(ToTimestamp(expiry)));
  const auto void_if_refused = [](const Result<Caller>& result, const std::string& place) -> Result<Caller> {
    const bool is_refused = !result.ok() && (result.error().code == ErrorCode::kDenied ||
                                             result.error().code == ErrorCode::kUnauthenticated);
    return is_refused ? Unauthenticated(Format("{}: {}", place, result.error().message)) : result;
  };
  MUSTER_ASSIGN(Caller caller,
                void_if_refused(CheckUser(token.user(), token.last_job()), "the token is void"));
  const std::string& name = IssuerOf(token);
  MUSTER_ASSIGN(const Caller issuer,
                token.parent_sha256().empty()
                    ? void_if_refused(CheckUser(name, token.last_job()), "the token is void with its issuer")
                    : void_if_refused(CheckToken(token.parent_sha256()),
                                      "the token is void with the one that made it"));
  if (!issuer.admin && (token.join() || name != token.user()))
    return Unauthenticated(Format("the token is void, as its issuer {} is no longer an administrator", name));
  caller.proof = token.join() ? Proof::kJoinToken : Proof::kToken;
  caller.admin = issuer.admin && !token.join() && !token.limited();
  caller.token_sha256 = token.sha256();
  caller.is_session = token.session();
  caller.depth = issuer.depth + 1;
  return caller;
}

// Compared by hash, so that the time it takes tells nothing.
Result<Caller> Access::IdentifyJob(std::string_view token, uint64_t job) const {
  const auto found = engine_.uncommitted().jobs.find(job);
  if (found != engine_.uncommitted().jobs.end() &&
      (MayPrefetch(engine_.uncommitted(), found->second) || !found->second.spares().placements().empty()) &&
      net::Sha256(token) == net::Sha256(authority_.JobToken(job, kPrefetchUid))) {
    Caller caller{Proof::kJobToken, found->second.user(), false, job, kPrefetchUid};
    caller.first_job = core::UserOf(engine_.uncommitted(), caller.user).first_job();
    return caller;
  }
  if (found == engine_.uncommitted().jobs.end() || jobspec::IsFinal(found->second.state()) ||
      found->second.remove_requested() || !found->second.has_attempt() ||
      net::Sha256(token) != net::Sha256(authority_.JobToken(job, found->second.attempt().uid()))) {
    MUSTER_TRY(core::CheckNoRecallIsDue(engine_.uncommitted(), job));
    return Error{ErrorCode::kUnauthenticated,
                 Format("the token is not that of the newest attempt of job {}, or the job has ended", job)};
  }
  const pb::JobRecord& record = found->second;
  Caller caller{Proof::kJobToken, record.user(), false, job, record.attempt().uid()};
  caller.only_saves = !core::WhyUserMayNotRun(engine_.uncommitted(), record).empty();
  caller.first_job =
      caller.only_saves ? UINT64_MAX : core::UserOf(engine_.uncommitted(), record.user()).first_job();
  return caller;
}

bool Access::HasLapsed(const Caller& caller) {
  if (caller.token_sha256.empty()) return false;
  const Result<Caller> now = CheckToken(caller.token_sha256);
  return !now.ok() && now.error().code != ErrorCode::kInterrupted;
}

}  // namespace muster::scheduler

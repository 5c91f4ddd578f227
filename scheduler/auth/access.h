// Authentication: finds out who makes an API call. Rights are worked out anew for each call, from the
// configuration, the host's accounts and the store.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "common/os/process.h"
#include "scheduler/auth/authority.h"
#include "scheduler/auth/caller.h"
#include "scheduler/auth/directory.h"
#include "scheduler/config/config.h"

namespace muster::scheduler {

// Whether the scheduler looks users up on its host. The simulator has no host.
enum class HostAccounts { kUsed, kNone };

class Access {
 public:
  using Done = std::function<void(const Result<Caller>&)>;

  // `config` must outlive the object.
  Access(net::Executor& loop, Engine& engine, const Authority& authority, const Config& config,
         HostAccounts accounts);

  // Identifies the caller without waiting. Absent if an account has yet to be looked up; Identify does that.
  [[nodiscard]] Result<std::optional<Caller>> IdentifyAtOnce(const net::Peer& peer,
                                                             const std::string& authorization);
  // Calls `done` once: at once, or after the lookups.
  void Identify(const net::Peer& peer, const std::string& authorization, Done done);
  // Calls `done` with whether each of the tokens would be accepted now.
  void CheckTokens(std::vector<pb::TokenRecord> tokens, const std::function<void(std::vector<bool>)>& done);

  // Whether the token by which `caller` was identified has been revoked, or has lost its worth otherwise.
  [[nodiscard]] bool HasLapsed(const Caller& caller);
  // Looks the account up soon, and notes its uid and groups.
  void Refresh(const std::string& user);

  // Returns a single-use sign-in code that stands for `caller` for five minutes. A restart forgets all codes.
  std::string IssueCode(Caller caller);
  void SpendCode(const Caller& caller) { codes_.erase(caller.code_sha256); }

  // The names and addresses of all schedulers' hosts, where an administrator's job would have that one's
  // rights.
  void SetSchedulerHosts(std::set<std::string> hosts) { scheduler_hosts_ = std::move(hosts); }
  // Call when the configuration or the reservations have changed.
  void OnRulesChanged();
  [[nodiscard]] bool IsSubmitHost(const std::string& node) const;
  [[nodiscard]] const AccessRules& rules() const { return config_.access; }
  // The Unix account that the scheduler runs as.
  [[nodiscard]] const Account& owner() const { return owner_; }

 private:
  struct Code {
    Caller caller;
    Millis until;
  };

  // The functions below fail with kInterrupted while something is not known yet. Retry calls `attempt` until
  // it no longer does.
  void Retry(const std::function<Status()>& attempt, const Directory::Done& done,
             std::optional<Millis> asked_at = {});
  [[nodiscard]] Result<Caller> IdentifyPeer(const net::Peer& peer, std::string_view authorization);
  [[nodiscard]] Result<Caller> IdentifyOnStandby(const std::string& host_key, std::string_view word);
  [[nodiscard]] Result<Caller> IdentifyVouched(const std::string& node, std::string_view word);
  [[nodiscard]] Result<Caller> IdentifyToken(std::string_view token);
  [[nodiscard]] Result<Caller> IdentifyJob(std::string_view token, uint64_t job) const;
  [[nodiscard]] Result<Caller> CheckToken(const pb::TokenRecord& token);
  [[nodiscard]] Result<Caller> CheckToken(const std::string& sha256);
  // The user as a caller, with the rights that they would have on the scheduler's socket. Fails unless the
  // account is in good standing and already existed when the last job's id was `origin`.
  [[nodiscard]] Result<Caller> CheckUser(const std::string& name, uint64_t origin = UINT64_MAX);
  [[nodiscard]] Result<HostAccount> FindAccount(const std::string& key) const;
  Status NoteAccount(core::SeeUser seen);
  void WatchAccounts();

  net::Executor& loop_;
  Engine& engine_;
  const Authority& authority_;
  const Config& config_;
  const HostAccounts accounts_;
  const Account owner_;
  const std::string host_key_;
  const std::string boot_id_;
  std::set<std::string> scheduler_hosts_;
  Directory directory_;
  // When the request that is being identified arrived.
  Millis asked_at_{};
  // The users whose new account is not in the store yet.
  std::set<std::string> uncommitted_;
  // Sign-in codes, by hash.
  std::map<std::string, Code> codes_;
  net::Timer watch_;
  Millis watched_at_{};
  uint64_t watched_version_ = 0;
};

}  // namespace muster::scheduler

// Who calls, and with what rights.
#pragma once

#include <map>

#include "common/os/process.h"
#include "scheduler/auth/authority.h"
#include "scheduler/config/config.h"

namespace muster::server {

struct Caller {
  enum class Proof {
    kKernel,   // On the scheduler's socket.
    kVouched,  // By a submit host's agent.
    kToken,
    kJobToken,
    kJoinToken,
    kSignInCode,
    kNode,  // `user` is then the node's name.
  };

  Proof proof = Proof::kToken;
  std::string user;
  bool admin = false;
  // With kJobToken.
  uint64_t job = 0;
  std::string attempt_uid = {};
  // The hash of its token or, with kSignInCode, of the token that asked for the code, if one did.
  std::string token_sha256 = {};
  bool is_session = false;
  std::string code_sha256 = {};

  // Whether it may see the environment, logs and files of this user's job, and change it.
  [[nodiscard]] bool MayEnter(const std::string& owner) const { return admin || user == owner; }
};

class Access {
 public:
  using Done = std::function<void(const Result<Caller>&)>;

  Access(net::Executor& loop, Engine& engine, const Authority& authority, AccessRules rules);

  // Empty for one on the socket whose name has yet to be looked up.
  [[nodiscard]] Result<std::optional<Caller>> IdentifyAtOnce(const net::Peer& peer,
                                                             const std::string& authorization) const;
  // Calls back once, at once or later.
  void Identify(const net::Peer& peer, const std::string& authorization, Done done);

  // A code that stands for the caller once, for a few minutes. A restart forgets it.
  std::string IssueCode(Caller caller);
  void SpendCode(const Caller& caller) { codes_.erase(caller.code_sha256); }

  void SetAdmins(std::vector<std::string> admins);
  [[nodiscard]] bool IsSubmitHost(const std::string& node) const;
  // Whom the scheduler runs as.
  [[nodiscard]] const Account& owner() const { return owner_; }

 private:
  struct Known {
    Caller caller;
    Millis until;
  };

  [[nodiscard]] Result<Caller> IdentifyRemote(const net::Peer& peer, std::string_view authorization) const;
  [[nodiscard]] Result<Caller> IdentifyToken(std::string_view token) const;
  [[nodiscard]] Result<pb::TokenRecord> FindValidToken(const std::string& sha256) const;
  [[nodiscard]] Result<Caller> IdentifyJob(std::string_view token, uint64_t job) const;

  net::Executor& loop_;
  Engine& engine_;
  const Authority& authority_;
  AccessRules rules_;
  const Account owner_;
  std::map<uid_t, Known> known_;
  // By hash.
  std::map<std::string, Known> codes_;
  std::map<uid_t, std::vector<Done>> waiting_;
  net::Worker worker_{loop_};
};

}  // namespace muster::server

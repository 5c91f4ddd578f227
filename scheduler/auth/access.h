// Authentication: finds out who makes an API call, and with what rights.
#pragma once

#include <map>

#include "common/os/process.h"
#include "scheduler/auth/authority.h"
#include "scheduler/config/config.h"

namespace muster::scheduler {

struct Caller {
  // How the caller's identity was established.
  enum class Proof {
    kKernel,   // By the peer credentials of the scheduler's Unix socket.
    kVouched,  // The agent of a submit host vouches for the user.
    kToken,
    kJobToken,
    kJoinToken,
    kSignInCode,
    kNode,  // By a node's certificate. `user` is then the node's name.
  };

  Proof proof = Proof::kToken;
  std::string user;
  bool admin = false;
  // The job and attempt that the token belongs to. Set only with kJobToken.
  uint64_t job = 0;
  std::string attempt_uid = {};
  // The hash of the caller's token or, with kSignInCode, of the token that asked for the code, if any.
  std::string token_sha256 = {};
  // The token belongs to a web console session.
  bool is_session = false;
  std::string code_sha256 = {};

  // Whether the caller may change the jobs of `owner`, and see their environment, logs and files.
  [[nodiscard]] bool MayAccess(const std::string& owner) const { return admin || user == owner; }
};

class Access {
 public:
  using Done = std::function<void(const Result<Caller>&)>;

  Access(net::Executor& loop, Engine& engine, const Authority& authority, AccessRules rules);

  // Identifies the caller without blocking. Absent for a peer on the Unix socket whose user name has yet to
  // be looked up; Identify does that.
  [[nodiscard]] Result<std::optional<Caller>> IdentifyAtOnce(const net::Peer& peer,
                                                             const std::string& authorization) const;
  // Calls `done` once: at once, or after a worker thread has looked up the user's name and groups.
  void Identify(const net::Peer& peer, const std::string& authorization, Done done);

  // Returns a single-use sign-in code that stands for `caller` for five minutes. A restart forgets all codes.
  std::string IssueCode(Caller caller);
  void SpendCode(const Caller& caller) { codes_.erase(caller.code_sha256); }

  void SetAdmins(std::vector<std::string> admins);
  [[nodiscard]] bool IsSubmitHost(const std::string& node) const;
  // The Unix account that the scheduler runs as.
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
  // Sign-in codes, by hash.
  std::map<std::string, Known> codes_;
  std::map<uid_t, std::vector<Done>> waiting_;

  net::Worker worker_{loop_};
};

}  // namespace muster::scheduler

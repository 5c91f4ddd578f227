// Who makes an API call, and with what rights.
#pragma once

#include <string>

#include "scheduler/core/users.h"

namespace muster::scheduler {

using core::kPrefetchUid;

inline bool MayPrefetch(const core::State& state, const pb::JobRecord& job) {
  return !job.has_ended_at() && !job.remove_requested() &&
         (job.state() != pb::JobState::RUNNING || core::IsArray(job)) &&
         core::WhyUserMayNotRun(state, job).empty();
}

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

  // `origin` is the id of a job or an experiment, or the `last_job` of a token or a secret.
  [[nodiscard]] bool Owns(const std::string& owner, uint64_t origin) const {
    return user == owner && origin >= first_job;
  }
  [[nodiscard]] bool Owns(const pb::JobRecord& record) const {
    return Owns(record.user(), core::OriginOf(record)) || (job != 0 && job == record.id());
  }
  // Whether the caller may change the job, and see its environment, logs and files.
  [[nodiscard]] bool MayAccess(const pb::JobRecord& record) const { return admin || Owns(record); }
  [[nodiscard]] bool MayAccess(const std::string& owner, uint64_t origin) const {
    return admin || Owns(owner, origin);
  }

  // Whether the caller may see the job's arguments, its setup and why it failed.
  [[nodiscard]] bool MayRead(const pb::JobRecord& record) const { return sees_commands || MayAccess(record); }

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
  // As in UserRecord.
  uint64_t first_job = 0;
  // With kVouched: the submit host.
  std::string node = {};
  // How many tokens lie between this one and a person who was identified by a host.
  int depth = 0;
  // With kJobToken: the job is being stopped for its user's sake, and may only save its files.
  bool only_saves = false;
  // With kVouched: the user is an administrator, and a job of theirs could have those rights on the
  // scheduler's host. A submit host is not trusted with that, so the caller may run nothing.
  bool only_looks = false;
  // A standby has passed on a request from its socket.
  bool is_from_standby = false;
  // The configuration's show_commands.
  bool sees_commands = false;
};

}  // namespace muster::scheduler

#include "scheduler/api/user_api.h"

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"

namespace muster::scheduler {
namespace {

pb::User UserView(const core::State& state, const std::string& name) {
  const pb::UserRecord& record = core::UserOf(state, name);
  pb::User user;
  user.set_name(name);
  user.set_state(record.removed() ? "removed" : record.disabled() ? "disabled" : "enabled");
  user.set_reason(record.reason());
  *user.mutable_groups() = record.groups();
  user.set_first_job(record.first_job());
  for (const auto& [host, uid] : record.uids()) {
    if (!user.has_uid() || host.starts_with(core::SchedulerHostKey(""))) user.set_uid(uid);
  }
  if (state.jobs_by_user.contains(name)) user.set_unfinished_jobs(state.jobs_by_user.at(name));
  return user;
}

Status ChangeUser(const UserCall& call, const auto& request, const Reply<pb::User>& reply, const Act& act,
                  const std::function<Status()>& change) {
  const auto apply = [&]() -> Result<uint64_t> {
    MUSTER_TRY(change());
    Audit(call.services.engine, call.caller, {act.action, request.user(), act.detail, request.user()});
    return 0;
  };
  return ApplyOnce(call, request.request_key(), request, apply,
                   [name = request.user(), reply](const Committed& committed, uint64_t) {
                     reply(UserView(committed.state, name));
                   });
}

Status CheckMayLockOut(const UserCall& call, const std::string& user) {
  if (user == "root" || user == call.services.access.owner().name)
    return Invalid(user + " is always an administrator, and cannot be locked out");
  return user == call.caller.user ? Invalid("you would lock yourself out", "ask another administrator")
                                  : Status();
}

// The user's tokens need no deleting: they are void once the name has a new account.
Status RemoveBelongings(const UserCall& call, const std::string& user) {
  Engine& engine = call.services.engine;
  MUSTER_ASSIGN(std::vector<pb::SecretRecord> secrets, engine.store().Secrets(user));
  MUSTER_ASSIGN(const auto experiments, engine.store().ExperimentNames(user));
  for (pb::SecretRecord& secret : secrets) {
    pb::Record record;
    (*record.mutable_secret() = std::move(secret)).clear_value();
    engine.Stage(std::move(record));
  }
  for (const auto& [id, name] : experiments) {
    if (call.services.experiments.Find(id) == nullptr) continue;
    MUSTER_TRY(call.services.experiments.Change(id, [](tuning::Study& study) {
      study.WindDown(pb::ExperimentState::STOPPED, "stopped because its user was removed");
      return Status();
    }));
  }
  return {};
}

}  // namespace

Status ListUsers(const UserCall& call, const pb::ListUsersRequest& request,
                 const Reply<pb::ListUsersResponse>& reply) {
  constexpr int kMaxPageUsers = 1000;
  call.services.engine.WhenCommitted([request, reply](const Committed& committed) {
    const auto& users = committed.state.users;
    pb::ListUsersResponse response;
    auto user = users.lower_bound(request.page_token());
    for (; user != users.end() && response.users_size() < kMaxPageUsers; ++user)
      *response.add_users() = UserView(committed.state, user->first);
    if (user != users.end()) response.set_next_page_token(user->first);
    reply(std::move(response));
  });
  return {};
}

Status DisableUser(const UserCall& call, const pb::DisableUserRequest& request,
                   const Reply<pb::User>& reply) {
  MUSTER_TRY(CheckMayLockOut(call, request.user()));
  return ChangeUser(call, request, reply, {"user.disable", "", request.reason()}, [&] {
    return call.services.engine.Apply(core::DisableUser{request.user(), request.reason()});
  });
}

Status EnableUser(const UserCall& call, const pb::EnableUserRequest& request, const Reply<pb::User>& reply) {
  return ChangeUser(
      call, request, reply, {"user.enable", "", request.same_person() ? "as the same person as before" : ""},
      [&]() -> Status {
        MUSTER_TRY(call.services.engine.Apply(core::EnableUser{request.user(), request.same_person()}));
        // It is meant for the account that has the name now, and not for whichever calls next.
        call.services.engine.AfterCommit(
            [&access = call.services.access, user = request.user()] { access.Refresh(user); });
        return {};
      });
}

Status RemoveUser(const UserCall& call, const pb::RemoveUserRequest& request, const Reply<pb::User>& reply) {
  MUSTER_TRY(CheckMayLockOut(call, request.user()));
  return ChangeUser(call, request, reply, {"user.remove"}, [&]() -> Status {
    MUSTER_TRY(call.services.engine.Apply(core::DisableUser{request.user(), "", true}));
    return RemoveBelongings(call, request.user());
  });
}

Status ListAudit(const UserCall& call, const pb::ListAuditRequest& request,
                 const Reply<pb::ListAuditResponse>& reply) {
  constexpr uint32_t kMaxPageEntries = 1000;
  // How many entries one page may look at, whether or not they match.
  constexpr int kMaxScanned = 2000;
  constexpr size_t kMaxBytes = size_t{2} << 20;
  const auto before = request.page_token().empty() ? UINT64_MAX : ParseDigits(request.page_token());
  if (!before) return Invalid(Quoted(request.page_token()) + " is not a page token");
  const uint32_t size =
      request.page_size() == 0 ? kMaxPageEntries : std::min(request.page_size(), kMaxPageEntries);
  pb::ListAuditResponse response;
  int scanned = 0;
  size_t bytes = 0;
  MUSTER_TRY(call.services.engine.store().VisitAudit(*before, [&](const pb::AuditEntry& entry) {
    if ((request.user().empty() || entry.user() == request.user() || entry.owner() == request.user()) &&
        entry.time().seconds() >= request.since().seconds())
      bytes += (*response.add_entries() = entry).ByteSizeLong();
    if (++scanned < kMaxScanned && bytes < kMaxBytes && std::cmp_less(response.entries_size(), size))
      return true;
    if (entry.sequence() > 1) response.set_next_page_token(std::to_string(entry.sequence()));
    return false;
  }));
  reply(std::move(response));
  return {};
}

}  // namespace muster::scheduler

#include "scheduler/core/users.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/spec.h"
#include "jobspec/model/validation.h"
#include "scheduler/core/requests.h"

namespace muster::core {
namespace {

bool IsSchedulersHost(const std::string& host) { return host.starts_with(SchedulerHostKey("")); }

pb::UserRecord& EditUser(State& state, const std::string& name) {
  pb::UserRecord& user = state.users[name];
  user.set_name(name);
  return user;
}

void StoreUser(State& state, const pb::UserRecord& user) {
  *state.effects.records.emplace_back().mutable_user() = user;
}

// Whether it was the user's.
bool Review(State& state, const pb::JobRecord& job) {
  if (!state.users_to_review.contains(job.user()) || jobspec::IsFinal(job.state())) return false;
  state.jobs_to_advance.insert(job.id());
  if (UserOf(state, job.user()).removed()) MUSTER_CHECK(Handle(state, Cancel{job.id()}).ok());
  return true;
}

// All that the name has had so far becomes an earlier account's.
void BeginAccount(State& state, pb::UserRecord& user) {
  state.cluster.set_last_job(state.cluster.last_job() + 1);
  user.set_earlier_first_job(user.first_job());
  user.set_first_job(state.cluster.last_job());
}

}  // namespace

const pb::UserRecord& UserOf(const State& state, const std::string& name) {
  const auto found = state.users.find(name);
  return found == state.users.end() ? pb::UserRecord::default_instance() : found->second;
}

policy::Person PersonOf(const State& state, const std::string& name) {
  const auto& groups = UserOf(state, name).groups();
  return {name, {groups.begin(), groups.end()}};
}

uint64_t OriginOf(const pb::JobRecord& job) {
  if (job.spec().has_trial()) return job.spec().trial().experiment();
  return job.array() != 0 ? job.array() : job.id();
}

std::string WhyUserMayNotRun(const State& state, const pb::JobRecord& job) {
  const pb::UserRecord& user = UserOf(state, job.user());
  if (OriginOf(job) < user.first_job()) return "it is of an earlier account named " + job.user();
  return user.disabled() ? Format("its user, {}, is disabled", job.user()) : "";
}

void ReviewJobsOf(State& state, const std::string& user) {
  if (!state.jobs_by_user.contains(user)) return;
  state.users_to_review.insert(user);
  state.review_from = 0;
  std::set<uint64_t> holders;
  for (const auto& [name, node] : state.nodes) holders.insert(node.jobs.begin(), node.jobs.end());
  for (const uint64_t id : holders) Review(state, state.jobs.at(id));
}

void ReviewSomeJobs(State& state) {
  constexpr int kLookedAtPerBatch = 4096;
  constexpr int kReviewedPerBatch = 128;
  if (state.users_to_review.empty()) return;
  auto next = state.jobs.lower_bound(state.review_from);
  for (int seen = 0, reviewed = 0;
       next != state.jobs.end() && seen < kLookedAtPerBatch && reviewed < kReviewedPerBatch; ++seen, ++next)
    reviewed += Review(state, next->second) ? 1 : 0;
  if (next == state.jobs.end()) return state.users_to_review.clear();
  state.review_from = next->first;
}

Status Handle(State& state, const SeeUser& input) {
  const auto& uids = UserOf(state, input.user).uids();
  const auto before = uids.find(input.host);
  // A host that now agrees with another has only caught up.
  const bool is_new_account = before != uids.end() && std::ranges::none_of(uids, [&](const auto& entry) {
                                return entry.second == input.uid;
                              });
  if (is_new_account && !IsSchedulersHost(input.host) &&
      std::ranges::any_of(uids, [](const auto& entry) { return IsSchedulersHost(entry.first); })) {
    return Error{
        ErrorCode::kDenied,
        Format("{} has the uid {} on {}, where it had {}", input.user, input.uid, input.host, before->second),
        Format(
            "if that is the same person, an administrator runs `muster admin user enable --same-person {}`",
            input.user)};
  }
  pb::UserRecord& user = EditUser(state, input.user);
  if (is_new_account) {
    Audit(state, "user.replace", input.user,
          Format("its uid changed from {} to {}, so it is a new account", before->second, input.uid),
          input.user);
    BeginAccount(state, user);
    user.clear_uids();
    if (user.removed()) {
      user.clear_removed();
      user.clear_disabled();
      user.clear_reason();
    }
    ReviewJobsOf(state, input.user);
  }
  (*user.mutable_uids())[input.host] = input.uid;
  if (input.groups) user.mutable_groups()->Assign(input.groups->begin(), input.groups->end());
  StoreUser(state, user);
  return {};
}

Status Handle(State& state, const DisableUser& input) {
  MUSTER_TRY(jobspec::CheckUserName(input.user));
  MUSTER_TRY(jobspec::CheckText(input.reason, jobspec::kMaxPathBytes));
  pb::UserRecord& user = EditUser(state, input.user);
  user.set_disabled(true);
  user.set_reason(input.reason);
  if (input.removes) {
    user.set_removed(true);
    BeginAccount(state, user);
    user.set_earlier_first_job(user.first_job());
  }
  ReviewJobsOf(state, input.user);
  StoreUser(state, user);
  return {};
}

Status Handle(State& state, const EnableUser& input) {
  if (!state.users.contains(input.user))
    return Error{ErrorCode::kNotFound, "Muster knows no user " + Quoted(input.user),
                 "`muster admin user list` shows them"};
  pb::UserRecord& user = EditUser(state, input.user);
  // The account may be another by now, and has nothing to lose.
  if (user.removed() || input.same_person) user.clear_uids();
  if (input.same_person) user.set_first_job(user.earlier_first_job());
  user.clear_disabled();
  user.clear_removed();
  user.clear_reason();
  ReviewJobsOf(state, input.user);
  StoreUser(state, user);
  return {};
}

Status Handle(State& state, Audited input) {
  *input.entry.mutable_time() = ToTimestamp(state.now.wall_micros);
  *state.effects.records.emplace_back().mutable_audit() = std::move(input.entry);
  return {};
}

}  // namespace muster::core

#include "scheduler/api/sharing_api.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/logging/logging.h"
#include "scheduler/policy/queue_access.h"

namespace muster::scheduler {
namespace {

constexpr int kMaxListedShares = 10'000;

pb::Queue DescribeQueue(const std::string& name, const policy::Queue& queue, const core::State& state) {
  pb::Queue view;
  view.set_name(name);
  for (const policy::NodeFree& node_free : policy::SnapshotFree(state.supply, policy::Horizon::kNow)) {
    if (!policy::IsInQueue(queue, *node_free.name, *node_free.host)) continue;
    view.add_nodes(*node_free.name);
    view.set_gpus(view.gpus() + node_free.host->gpus.size());
    if (node_free.open) view.set_free_gpus(view.free_gpus() + node_free.gpu_count);
  }
  view.mutable_users()->Assign(queue.users.begin(), queue.users.end());
  view.mutable_projects()->Assign(queue.projects.begin(), queue.projects.end());
  view.set_default_time_s((queue.default_time > Millis(0) ? queue.default_time : queue.max_time).count() /
                          1000);
  view.set_max_time_s(queue.max_time.count() / 1000);
  view.set_default_priority(queue.default_priority);
  view.set_max_priority(std::max(queue.max_priority, queue.default_priority));
  view.set_preemptible(queue.preemptible);
  const policy::QueueState& queue_state = state.policy.queue_state();
  view.set_running(std::ranges::count(queue_state.holders(), name,
                                      [](const auto& entry) { return entry.second.spec->queue(); }));
  for (const auto& [id, group] : queue_state.groups()) {
    if (group.shape->queue() == name) view.set_waiting(view.waiting() + group.line.size());
  }
  return view;
}

// Those that are configured, have had something or want something.
void AddShares(const policy::QueueState& queue_state, const policy::Ledger& ledger, bool of_projects,
               pb::ListSharesResponse& into) {
  const policy::Accounts& accounts = of_projects ? queue_state.rules().projects : queue_state.rules().users;
  std::map<std::string, pb::Share> shares;
  const auto share_of = [&](const policy::AccountKey& account_key) -> pb::Share& {
    return shares[of_projects ? account_key.project : account_key.user];
  };
  for (const auto& [name, account] : accounts) shares[name];
  for (const auto& [id, group] : queue_state.groups()) share_of(group.account_key);
  for (const auto& [account_key, meter] : ledger.meters())
    share_of(account_key).set_recent_gpu_hours(share_of(account_key).recent_gpu_hours() + meter.used / 3600);
  for (const auto& [job, holder] : queue_state.holders()) {
    pb::Share& share = share_of(holder.account_key());
    share.set_gpus(share.gpus() + holder.amount.gpus);
    share.set_cpus(share.cpus() + holder.amount.cpus);
    share.set_jobs(share.jobs() + 1);
    if (holder.spec->preemptible()) share.set_preemptible_gpus(share.preemptible_gpus() + holder.amount.gpus);
  }
  for (auto& [name, share] : shares) {
    const policy::Account& account = policy::AccountOf(accounts, name);
    share.set_kind(of_projects ? "project" : "user");
    share.set_name(name);
    share.set_share(account.share);
    if (account.quota.gpus != policy::kNoLimit) share.set_max_gpus(account.quota.gpus);
    if (account.quota.cpus != policy::kNoLimit) share.set_max_cpus(account.quota.cpus);
    if (account.quota.jobs != policy::kNoLimit) share.set_max_jobs(account.quota.jobs);
    share.mutable_users()->Assign(account.users.begin(), account.users.end());
    if (into.shares_size() < kMaxListedShares) *into.add_shares() = std::move(share);
  }
}

void WarnOfRules(const policy::Rules& rules, const core::State& state, pb::ReloadConfigResponse& into) {
  for (const auto& [name, queue] : rules.queues) {
    if (DescribeQueue(name, queue, state).nodes().empty())
      into.add_warnings(Format("queue {} has no nodes", name));
  }
  size_t stranded = 0;
  uint64_t example = 0;
  for (const auto& [id, group] : state.policy.queue_state().groups()) {
    if (rules.queues.contains(group.shape->queue()) &&
        policy::CheckQuotas(rules, group.account_key.user, *group.shape, group.amount).ok())
      continue;
    stranded += group.line.size();
    example = group.first();
  }
  if (stranded > 0)
    into.add_warnings(Format("{}, such as job {}, cannot start under these queues and quotas",
                             Count(stranded, "waiting job"), example));
}

}  // namespace

Status ListQueues(const SharingCall& call, const pb::ListQueuesRequest& /*request*/,
                  const Reply<pb::ListQueuesResponse>& reply) {
  call.services.engine.WhenCommitted([reply](const Committed& committed) {
    const core::State& state = committed.state;
    pb::ListQueuesResponse response;
    for (const auto& [name, queue] : state.settings.rules.queues)
      *response.add_queues() = DescribeQueue(name, queue, state);
    reply(std::move(response));
  });
  return {};
}

Status ListShares(const SharingCall& call, const pb::ListSharesRequest& /*request*/,
                  const Reply<pb::ListSharesResponse>& reply) {
  call.services.engine.WhenCommitted([reply](const Committed& committed) {
    const policy::QueueState& queue_state = committed.state.policy.queue_state();
    policy::Ledger ledger = queue_state.ledger();
    ledger.Advance(Millis(WallMicros() / 1000), queue_state.rules().half_life);
    pb::ListSharesResponse response;
    for (const bool of_projects : {true, false}) AddShares(queue_state, ledger, of_projects, response);
    reply(std::move(response));
  });
  return {};
}

Status ReloadConfig(const SharingCall& call, const pb::ReloadConfigRequest& request,
                    const Reply<pb::ReloadConfigResponse>& reply) {
  Config& config = call.services.config;
  const auto fresh = ReadConfig(config.paths);
  if (!fresh.ok()) return request.check() ? fresh.error() : fresh.error().At("nothing has changed");
  Config next = config;
  const Reloaded keys = ApplyReloadedConfig(*fresh, next);
  pb::ReloadConfigResponse response;
  response.mutable_changed()->Assign(keys.changed.begin(), keys.changed.end());
  response.mutable_need_restart()->Assign(keys.need_restart.begin(), keys.need_restart.end());
  WarnOfRules(next.core.rules, call.services.engine.uncommitted(), response);
  if (!request.check() && !keys.changed.empty()) {
    MUSTER_TRY(call.services.engine.Apply(core::Configure{next.core}));
    call.services.access.SetAdmins(next.access.admins);
    config = std::move(next);
    log::Info("{} reloaded the configuration: {}", call.caller.user, Join(keys.changed, ", "));
  }
  return ReplyAfterCommit(call, Result<pb::ReloadConfigResponse>(std::move(response)), reply);
}

}  // namespace muster::scheduler

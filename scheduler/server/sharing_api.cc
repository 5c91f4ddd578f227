// Queues, shares and the configuration that sets them.
#include <algorithm>

#include "common/format.h"
#include "common/log.h"
#include "common/text.h"
#include "common/timestamps.h"
#include "scheduler/policy/permits.h"
#include "scheduler/server/api.h"

namespace muster::server {
namespace {

constexpr int kMaxListedShares = 10'000;

pb::Queue DescribeQueue(const std::string& name, const policy::Queue& queue, const core::State& state) {
  pb::Queue view;
  view.set_name(name);
  for (const policy::Room& room : policy::Survey(state.supply, policy::Horizon::kNow)) {
    if (!policy::IsInQueue(queue, *room.name, *room.host)) continue;
    view.add_nodes(*room.name);
    view.set_gpus(view.gpus() + room.host->gpus.size());
    if (room.open) view.set_free_gpus(view.free_gpus() + room.gpu_count);
  }
  view.mutable_users()->Assign(queue.users.begin(), queue.users.end());
  view.mutable_projects()->Assign(queue.projects.begin(), queue.projects.end());
  view.set_default_time_s((queue.default_time > Millis(0) ? queue.default_time : queue.max_time).count() /
                          1000);
  view.set_max_time_s(queue.max_time.count() / 1000);
  view.set_default_priority(queue.default_priority);
  view.set_max_priority(std::max(queue.max_priority, queue.default_priority));
  view.set_preemptible(queue.preemptible);
  const policy::Board& board = state.policy.board();
  view.set_running(std::ranges::count(board.holders(), name,
                                      [](const auto& entry) { return entry.second.spec->queue(); }));
  for (const auto& [id, group] : board.groups()) {
    if (group.shape->queue() == name) view.set_waiting(view.waiting() + group.line.size());
  }
  return view;
}

// Those that are configured, have had something or want something.
void AddShares(const policy::Board& board, const policy::Ledger& ledger, bool of_projects,
               pb::ListSharesResponse& into) {
  const policy::Accounts& accounts = of_projects ? board.rules().projects : board.rules().users;
  std::map<std::string, pb::Share> shares;
  const auto share_of = [&](const policy::Party& party) -> pb::Share& {
    return shares[of_projects ? party.project : party.user];
  };
  for (const auto& [name, account] : accounts) shares[name];
  for (const auto& [id, group] : board.groups()) share_of(group.party);
  for (const auto& [party, meter] : ledger.meters())
    share_of(party).set_recent_gpu_hours(share_of(party).recent_gpu_hours() + meter.used / 3600);
  for (const auto& [job, holder] : board.holders()) {
    pb::Share& share = share_of(holder.party());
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
  for (const auto& [id, group] : state.policy.board().groups()) {
    if (rules.queues.contains(group.shape->queue()) &&
        policy::CheckQuotas(rules, group.party.user, *group.shape, group.amount).ok())
      continue;
    stranded += group.line.size();
    example = group.first();
  }
  if (stranded > 0)
    into.add_warnings(Format("{}, such as job {}, cannot start under these queues and quotas",
                             Count(stranded, "waiting job"), example));
}

}  // namespace

Status ExplainJob(const Call& call, const pb::ExplainJobRequest& request,
                  const Reply<pb::Explanation>& reply) {
  // By then the policy has seen all that has arrived.
  call.services.engine.AfterCommit([call, request, reply] {
    pb::GetJobRequest get;
    get.set_job(request.job());
    const auto record = FindJob(call, request.job());
    get.set_brief(record.ok() && record->state() == pb::JobState::PENDING);
    const Status found =
        GetJob(call, get, [&outlook = call.services.outlook, reply](const Result<pb::Job>& job) {
          job.ok() ? reply(outlook.Explain(*job)) : reply(job.error());
        });
    if (!found.ok()) reply(found.error());
  });
  return {};
}

Status ListQueues(const Call& call, const pb::ListQueuesRequest& /*request*/,
                  const Reply<pb::ListQueuesResponse>& reply) {
  call.services.engine.AfterCommit([&state = call.services.engine.state(), reply] {
    pb::ListQueuesResponse response;
    for (const auto& [name, queue] : state.settings.rules.queues)
      *response.add_queues() = DescribeQueue(name, queue, state);
    reply(std::move(response));
  });
  return {};
}

Status ListShares(const Call& call, const pb::ListSharesRequest& /*request*/,
                  const Reply<pb::ListSharesResponse>& reply) {
  call.services.engine.AfterCommit([&board = call.services.engine.state().policy.board(), reply] {
    policy::Ledger ledger = board.ledger();
    ledger.Advance(Millis(WallMicros() / 1000), board.rules().half_life);
    pb::ListSharesResponse response;
    for (const bool of_projects : {true, false}) AddShares(board, ledger, of_projects, response);
    reply(std::move(response));
  });
  return {};
}

Status NoteCheckpoint(const Call& call, const pb::NoteCheckpointRequest& request,
                      const Reply<pb::NoteCheckpointResponse>& reply) {
  MUSTER_ASSIGN(const pb::JobRecord job, EnterJob(call, request.job()));
  MUSTER_TRY(call.services.engine.Apply(core::Checkpointed{job.id()}));
  return ReplyAfterCommit(call, Result<pb::NoteCheckpointResponse>(pb::NoteCheckpointResponse()), reply);
}

Status ReloadConfig(const Call& call, const pb::ReloadConfigRequest& request,
                    const Reply<pb::ReloadConfigResponse>& reply) {
  Config& config = call.services.config;
  const auto fresh = ReadConfig(config.paths);
  if (!fresh.ok()) return request.check() ? fresh.error() : fresh.error().At("nothing has changed");
  Config next = config;
  const Reloaded keys = TakeOver(*fresh, next);
  pb::ReloadConfigResponse response;
  response.mutable_changed()->Assign(keys.changed.begin(), keys.changed.end());
  response.mutable_need_restart()->Assign(keys.need_restart.begin(), keys.need_restart.end());
  WarnOfRules(next.core.rules, call.services.engine.state(), response);
  if (!request.check() && !keys.changed.empty()) {
    MUSTER_TRY(call.services.engine.Apply(core::Configure{next.core}));
    call.services.access.SetAdmins(next.access.admins);
    config = std::move(next);
    log::Info("{} reloaded the configuration: {}", call.caller.user, Join(keys.changed, ", "));
  }
  return ReplyAfterCommit(call, Result<pb::ReloadConfigResponse>(std::move(response)), reply);
}

}  // namespace muster::server

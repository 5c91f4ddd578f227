#include "scheduler/api/sharing_api.h"

#include <unistd.h>

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/logging/logging.h"
#include "jobspec/model/hostlist.h"
#include "scheduler/config/shared_config.h"
#include "scheduler/policy/queue_access.h"
#include "scheduler/views/reservation_views.h"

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

pb::ReservationView FindView(const core::State& state, const std::string& name) {
  for (pb::ReservationView& view : ReservationViews(state)) {
    if (view.name() == name) return std::move(view);
  }
  pb::ReservationView gone;
  gone.set_name(name);
  gone.set_state("removed");
  return gone;
}

std::string DescribeReservation(const pb::ReservationView& view) {
  std::vector<std::string> audience(view.users().begin(), view.users().end());
  for (const std::string& project : view.projects()) audience.push_back("project " + project);
  return Format("{} from {} for {}, for {}",
                CompressHostList(std::vector(view.nodes().begin(), view.nodes().end())),
                FormatUtc(view.start_at()), FormatDuration(std::chrono::seconds(view.duration_s())),
                view.maintenance() ? "maintenance" : Join(audience, ", "));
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
    // Through thousandths, so that 0.1 and 0.2 make 0.3.
    const auto plus_held = [milligpus = holder.amount.milligpus](double gpus) {
      return jobspec::InGpus(std::llround(gpus * jobspec::kWholeGpu) + milligpus);
    };
    share.set_gpus(plus_held(share.gpus()));
    share.set_cpus(share.cpus() + holder.amount.cpus);
    share.set_jobs(share.jobs() + 1);
    if (holder.spec->preemptible()) share.set_preemptible_gpus(plus_held(share.preemptible_gpus()));
  }
  for (auto& [name, share] : shares) {
    const policy::Account& account = policy::AccountOf(accounts, name);
    share.set_kind(of_projects ? "project" : "user");
    share.set_name(name);
    share.set_share(account.share);
    if (account.quota.milligpus != policy::kNoLimit) share.set_max_gpus(account.quota.gpus());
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

Status CreateReservation(const SharingCall& call, const pb::CreateReservationRequest& request,
                         const Reply<pb::ReservationView>& reply) {
  const SharingServices& services = call.services;
  const auto apply = [&]() -> Result<uint64_t> {
    core::Reserve input{{},
                        {request.nodes().begin(), request.nodes().end()},
                        request.node_count(),
                        request.gpus(),
                        request.gpu_type()};
    if (request.has_start_after_s())
      input.start = Millis(services.loop.WallMicros() / 1000) + std::chrono::seconds(request.start_after_s());
    if (request.has_start_at())
      input.start =
          std::chrono::seconds(std::clamp<int64_t>(request.start_at().seconds(), 0, int64_t{1} << 40));
    pb::Reservation& reservation = input.reservation;
    reservation.set_name(request.name());
    reservation.set_duration_s(request.duration_s());
    reservation.set_repeat_s(request.repeat_s());
    *reservation.mutable_users() = request.users();
    *reservation.mutable_projects() = request.projects();
    reservation.set_maintenance(request.maintenance());
    reservation.set_note(request.note());
    reservation.set_created_by(call.caller.user);
    MUSTER_TRY(services.engine.Apply(std::move(input)));
    services.access.OnRulesChanged();
    const pb::ReservationView view = FindView(services.engine.uncommitted(), request.name());
    Audit(services.engine, call.caller,
          {"reservation.create", request.name(),
           DescribeReservation(view) +
               (view.repeat_s() > 0 ? ", every " + FormatDuration(std::chrono::seconds(view.repeat_s()))
                                    : "")});
    return 0;
  };
  return ApplyOnce(call, request.request_key(), request, apply,
                   [name = request.name(), reply](const Committed& committed, uint64_t) {
                     reply(FindView(committed.state, name));
                   });
}

Status ListReservations(const SharingCall& call, const pb::ListReservationsRequest& /*request*/,
                        const Reply<pb::ListReservationsResponse>& reply) {
  call.services.engine.WhenCommitted([reply](const Committed& committed) {
    pb::ListReservationsResponse response;
    for (pb::ReservationView& view : ReservationViews(committed.state))
      *response.add_reservations() = std::move(view);
    reply(std::move(response));
  });
  return {};
}

Status RemoveReservation(const SharingCall& call, const pb::RemoveReservationRequest& request,
                         const Reply<pb::ReservationView>& reply) {
  const auto apply = [&]() -> Result<uint64_t> {
    MUSTER_TRY(call.services.engine.Apply(core::Unreserve{request.name()}));
    Audit(call.services.engine, call.caller, {"reservation.remove", request.name()});
    return 0;
  };
  return ApplyOnce(call, request.request_key(), request, apply,
                   [name = request.name(), reply](const Committed& committed, uint64_t) {
                     reply(FindView(committed.state, name));
                   });
}

Status ReloadConfig(const SharingCall& call, const pb::ReloadConfigRequest& request,
                    const Reply<pb::ReloadConfigResponse>& reply) {
  Config& config = call.services.config;
  Engine& engine = call.services.engine;
  pb::ConfigRecord offered;
  // The configuration has commands that run on this host.
  if (!request.offered().empty() &&
      (!call.caller.is_from_standby || !offered.ParseFromString(request.offered())))
    return Error{ErrorCode::kDenied, "only a standby may offer a configuration"};
  const auto own = offered.host().empty() ? ReadConfig(config.paths) : config;
  const auto chosen =
      own.ok() ? ChooseConfigToReload(*own, engine.store().Config(), call.services.has_standbys, offered)
               : own.error();
  if (!chosen.ok()) return request.check() ? chosen.error() : chosen.error().At("nothing has changed");
  const Config* fresh = &chosen->config;
  Config next = config;
  const Reloaded keys = ApplyReloadedConfig(*fresh, next);
  pb::ReloadConfigResponse response;
  response.mutable_changed()->Assign(keys.changed.begin(), keys.changed.end());
  response.mutable_need_restart()->Assign(keys.need_restart.begin(), keys.need_restart.end());
  for (const std::string& path : {fresh->tls.certificate, fresh->tls.key}) {
    if (!path.empty() && access(path.c_str(), R_OK) != 0)
      response.add_warnings(SystemError("tls: the scheduler cannot read " + path).message);
  }
  if (DigestOf(*fresh) != (offered.digest().empty() ? DigestOf(*own) : offered.digest())) {
    response.add_warnings(
        "this host's file was not loaded, since a newer one is in force; copy that here, or "
        "save or touch this one and reload again");
  }
  WarnOfRules(next.core.rules, call.services.engine.uncommitted(), response);
  if (!request.check() && !keys.changed.empty()) {
    MUSTER_TRY(call.services.engine.Apply(core::Configure{next.core}));
    config = std::move(next);
    call.services.access.OnRulesChanged();
    call.services.agents.TellOfAdmins();
    call.services.blobs.OnConfigChanged();
    MUSTER_TRY(AuditRights(call.services.engine, call.caller, config));
    log::Info("{} reloaded the configuration: {}", call.caller.user, Join(keys.changed, ", "));
  }
  if (const std::optional<pb::ConfigRecord>& loaded = chosen->record; loaded && !request.check()) {
    pb::Record record;
    *record.mutable_config() = *loaded;
    engine.Stage(std::move(record));
  }
  if (!request.check()) engine.AfterCommit([settle = chosen->settle] { (void)settle(); });
  return ReplyAfterCommit(call, Result<pb::ReloadConfigResponse>(std::move(response)), reply);
}

}  // namespace muster::scheduler

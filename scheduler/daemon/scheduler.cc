#include "scheduler/daemon/scheduler.h"

namespace muster::scheduler {
namespace {

pb::Schedulers SchedulersOf(const store::Store& store, const replication::Leader* leader) {
  pb::Schedulers schedulers;
  schedulers.set_leads(true);
  schedulers.set_term(leader != nullptr ? leader->term() : store.position().term());
  if (leader == nullptr) return schedulers;
  for (const net::HostPort& address :
       replication::SchedulerAddresses(leader->membership(), leader->membership().own_name()))
    schedulers.add_addresses(address.Text());
  return schedulers;
}

}  // namespace

Scheduler::Scheduler(net::Executor& loop, Engine& engine, Config& config, const net::Credential& credential,
                     HostAccounts accounts, replication::Leader* leader)
    : store(engine.store()),
      mirror(leader != nullptr ? leader->mirror() : Mirror::None()),
      authority(engine, credential, config.certificate_lifetime),
      access(loop, engine, authority, config, accounts),
      agents(loop, engine, authority, access, SchedulersOf(store, leader)),
      blobs(loop, engine, config, mirror),
      merger(engine, blobs),
      rounds(loop, engine, blobs, merger),
      unsent_files(loop, engine),
      blob_nodes(loop, engine, authority, agents),
      copies(loop, engine, blobs, blob_nodes),
      drain(loop, engine, blobs, blob_nodes, copies),
      prefetcher(loop, engine, blob_nodes),
      shared_builds(loop, engine, blob_nodes, prefetcher),
      step_io(loop, engine, config.attend_timeout),
      long_polls(loop, engine),
      files(loop, engine, config.LogsDir(), config.core.log_quota_mib << 20, access.owner().name, mirror),
      metrics(loop, engine, config.LogsDir(), mirror),
      retention(loop, engine, files, metrics, config),
      maintenance(loop, store, config, files, blobs, leader),
      job_recall(engine, authority, agents, blobs),
      late_uploads(loop, engine, blobs, unsent_files, config),
      experiments(loop, engine, metrics),
      log_intake(loop, engine, files,
                 [this](const pb::LogAck& ack) {
                   long_polls.OnOutput(ack.stream().replica().job(), ack.stream().step());
                   metrics.OnStored(ack);
                   experiments.OnStored(ack);
                 }),
      queue_forecast(loop, engine),
      doctor_probes(loop, engine, agents, config),
      stack_collector(loop, engine, agents),
      health_monitor(loop, engine, stack_collector, config),
      utilization(loop, engine, config),
      hook_runner(loop, engine, config, urls.console),
      notifier(loop, engine, config, urls.console),
      reader(loop),
      api(AccountServices{loop, engine, urls, authority, access},
          ClusterServices{config, engine, urls, long_polls, maintenance, leader},
          ConsoleServices{config, engine, utilization, leader}, ControlServices{engine, files},
          FileServices{engine, blobs, merger, rounds, unsent_files, copies},
          JobServices{engine, rounds, unsent_files, drain, files, metrics, queue_forecast, stack_collector},
          JobListServices{engine, queue_forecast}, LogServices{loop, engine, long_polls, files},
          NodeServices{engine, doctor_probes}, NotifyServices{config, engine, notifier},
          OutputServices{loop, engine, access, blobs, files},
          PeerServices{engine, blobs, blob_nodes, copies, prefetcher, shared_builds}, PortServices{engine},
          SearchServices{loop, engine, queue_forecast, reader},
          SharingServices{loop, config, engine, access, agents, blobs, leader != nullptr},
          SpecServices{loop, config, engine, reader}, StandbyServices{config, engine, leader},
          StepServices{engine, step_io}, StorageServices{loop, engine, blobs, copies},
          SubmitServices{engine, blobs, notifier}, TuningServices{engine, blobs, long_polls, experiments},
          UsageServices{loop, engine, reader}, UserServices{engine, access, experiments}) {
  if (leader == nullptr) return;
  std::set<std::string> hosts;
  for (const pb::Member& member : leader->membership().members()) {
    if (!member.witness()) hosts.insert({member.name(), member.address()});
  }
  access.SetSchedulerHosts(std::move(hosts));
}

Status Scheduler::Resume() {
  const SharingServices& sharing = std::get<SharingServices>(api);
  MUSTER_TRY(AuditRights(sharing.engine, {}, sharing.config));
  MUSTER_TRY(experiments.Resume());
  MUSTER_TRY(hook_runner.Resume());
  MUSTER_ASSIGN(const std::vector<pb::Removal> unswept, store.Removals());
  for (const pb::Removal& removal : unswept) files.Sweep(removal);
  return {};
}

}  // namespace muster::scheduler

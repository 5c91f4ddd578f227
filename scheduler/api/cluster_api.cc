#include "scheduler/api/cluster_api.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "common/os/process.h"
#include "jobspec/model/array.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/validation.h"
#include "scheduler/views/redaction.h"

namespace muster::scheduler {
namespace {

constexpr size_t kMaxPageEvents = 2000;
constexpr int kMaxWatchedJobs = 10'000;

Error NoBackup(const Error& cause) {
  Error error = cause.At("no backup was made");
  // systemd sets it.
  if (error.hint.empty() && !GetEnv("INVOCATION_ID").empty()) {
    error.hint = "the scheduler's unit may write below /var/backups/muster, and to its other ReadWritePaths";
  }
  return error;
}

}  // namespace

Status GetCluster(const ClusterCall& call, const pb::GetClusterRequest& /*request*/,
                  const Reply<pb::Cluster>& reply) {
  MUSTER_ASSIGN(const pb::ClusterRecord record, call.services.engine.store().Cluster());
  pb::Cluster cluster;
  cluster.set_id(record.id());
  cluster.set_epoch(record.epoch());
  cluster.set_last_event(record.last_event());
  cluster.set_version(std::string(kVersion));
  cluster.set_trouble(call.services.engine.disk().Trouble());
  cluster.set_url(call.services.urls.api);
  cluster.set_user(call.caller.user);
  cluster.set_admin(call.caller.admin);
  const Config& config = call.services.config;
  cluster.mutable_shared_paths()->Assign(config.core.shared_paths.begin(), config.core.shared_paths.end());
  cluster.set_keep_jobs_for_s(config.retention.age / std::chrono::seconds(1));
  cluster.set_snapshot_limit_mib(config.snapshot_limit_mib);
  for (const auto& [name, host] : call.services.engine.uncommitted().supply.hosts)
    cluster.set_data_limit_mib(std::max(cluster.data_limit_mib(), host.cache_mib));
  cluster.set_term(call.services.engine.store().position().term());
  if (const replication::Leader* leader = call.services.leader) {
    cluster.set_term(leader->term());
    for (pb::MemberStatus& member : leader->Members()) *cluster.add_members() = std::move(member);
  }
  reply(cluster);
  return {};
}

Status Watch(const ClusterCall& call, const pb::WatchRequest& request,
             const Reply<pb::WatchResponse>& reply) {
  if (request.jobs_size() > kMaxWatchedJobs) {
    return Invalid(Format("more than {} jobs are named", kMaxWatchedJobs), "watch all");
  }
  const std::set<std::string> jobs(request.jobs().begin(), request.jobs().end());
  for (const std::string& job : jobs) {
    if (std::to_string(ParseDigits(job).value_or(0)) != job && !jobspec::ParseElementId(job))
      return Invalid(Quoted(job) + " is not a job id");
  }
  const store::Store& store = call.services.engine.store();
  MUSTER_ASSIGN(const pb::ClusterRecord cluster, store.Cluster());
  pb::WatchResponse response;
  response.set_next(cluster.last_event());
  response.set_missed(request.after() > cluster.last_event() ||
                      cluster.last_event() - request.after() > store::kKeptEvents);
  if (!response.missed()) {
    MUSTER_ASSIGN(std::vector<pb::Event> events, store.Events(request.after(), kMaxPageEvents));
    if (!events.empty()) response.set_next(events.back().sequence());
    for (pb::Event& event : events) {
      if (jobs.empty() || jobs.contains(event.job()))
        *response.add_events() = ViewFor(call.caller, std::move(event));
    }
  }
  if (response.missed() || !response.events().empty() || response.next() < cluster.last_event() ||
      request.wait_ms() == 0) {
    reply(std::move(response));
    return {};
  }
  call.services.long_polls.Add(
      {{jobs.begin(), jobs.end()}}, Millis(request.wait_ms()),
      [&store, caller = call.caller, response, reply](const std::vector<pb::Event>& events) mutable {
        for (const pb::Event& event : events) *response.add_events() = ViewFor(caller, event);
        if (const auto now = store.Cluster(); now.ok()) {
          response.set_next(now->last_event());
        }
        reply(std::move(response));
      });
  return {};
}

Status CreateBackup(const ClusterCall& call, const pb::CreateBackupRequest& request,
                    const Reply<pb::Backup>& reply) {
  MUSTER_TRY(jobspec::CheckText(request.dir(), jobspec::kMaxPathBytes));
  if (!request.dir().starts_with('/')) return Invalid(Quoted(request.dir()) + " is not an absolute path");
  constexpr size_t kMaxPassphraseBytes = 1024;
  if (request.passphrase().size() > kMaxPassphraseBytes)
    return Invalid(Format("a passphrase has at most {} bytes", kMaxPassphraseBytes));
  Audit(call.services.engine, call.caller, {"cluster.backup", request.dir()});
  call.services.maintenance.BackUp(
      request, [reply](const Result<pb::Backup>& made) { reply(made.ok() ? made : NoBackup(made.error())); });
  return {};
}

Status CheckData(const ClusterCall& call, const pb::CheckDataRequest& request,
                 const Reply<pb::DataCheck>& reply) {
  MUSTER_TRY(jobspec::CheckText(request.backup_dir(), jobspec::kMaxPathBytes));
  if (!request.backup_dir().empty() && !IsDirectory(request.backup_dir() + "/meta"))
    return Invalid("the scheduler finds no backup in " + Quoted(request.backup_dir()));
  call.services.maintenance.Check(request, reply);
  return {};
}

}  // namespace muster::scheduler

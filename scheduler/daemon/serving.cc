#include "scheduler/daemon/serving.h"

#include <sys/stat.h>

#include "common/base/version.h"
#include "common/daemon/systemd.h"
#include "common/logging/logging.h"
#include "scheduler/config/shared_config.h"

namespace muster::scheduler {
namespace {

// Left to the first job, it would be that user's, who could then swap others' directories in it.
void MakeFilesDir(const Config& config) {
  const std::string& dir = config.core.files_dir;
  if (config.access.single_user || Exists(dir) || !config.core.IsShared(dir)) return;
  if (mkdir(dir.c_str(), 0700) != 0 || chmod(dir.c_str(), 01777) != 0) {
    log::Warn("{}; make it with mode 1777", SystemError("cannot make the files_dir " + dir).message);
  }
}

}  // namespace

Result<uint16_t> Listen(net::HttpServer& http, const Config& config, const ServerTls& tls) {
  MUSTER_ASSIGN(const uint16_t port, http.ListenTls(config.listen, tls.context()));
  // By default it listens on all addresses. A host may have no IPv6.
  if (!config.written.contains("listen")) (void)http.ListenTls({"::", port}, tls.context(), true);
  MUSTER_TRY(MakeDirs(DirName(config.socket), 0755));
  MUSTER_TRY(http.ListenUnix(config.socket, config.access.single_user ? 0600 : 0666));
  return port;
}

Result<Config> SettleConfig(const Config& own, store::Store& store, bool has_standbys) {
  MUSTER_ASSIGN(ChosenConfig chosen, ChooseConfig(own, store.Config(), has_standbys));
  if (chosen.record) {
    pb::Record record;
    *record.mutable_config() = *chosen.record;
    MUSTER_TRY(store.Commit({&record, 1}));
  }
  MUSTER_TRY(chosen.settle());
  if (DigestOf(chosen.config) != DigestOf(own))
    log::Warn("this host's configuration is out of date, so the one from {} is in force",
              store.Config()->host());
  return std::move(chosen.config);
}

store::Upgrade UpgradeFor(const Config& config) {
  return {.release = std::string(kVersion), .backup_dir = config.state_dir + "/before-upgrade"};
}

Serving::Serving(net::EventLoop& loop, Config config, store::Store& store, DiskGuard& disk,
                 core::Snapshot snapshot, const net::Credential& authority, replication::Leader* leader)
    : loop_(loop),
      config_(std::move(config)),
      engine_(loop, store, disk, config_.core, std::move(snapshot)),
      stamper_(loop, engine_, config_),
      scheduler_(loop, engine_, config_, authority, HostAccounts::kUsed, leader),
      router_(scheduler_.api,
              {scheduler_.agents, scheduler_.log_intake, scheduler_.unsent_files, scheduler_.step_io}),
      leader_(leader) {}

Status Serving::Start(const ServerTls& tls, uint16_t port) {
  MakeFilesDir(config_);
  Urls& urls = scheduler_.urls;
  urls.api = net::HostPort{config_.listen.host, port}.Url();
  const bool listens_everywhere = config_.listen.host == "0.0.0.0" || config_.listen.host == "::";
  urls.console = listens_everywhere ? net::HostPort{net::OwnAddress(), port}.Url() : urls.api;
  if (leader_ != nullptr)
    urls.console = replication::AddressOf(replication::OwnMember(leader_->membership())).Url();
  if (!config_.tls.names.empty()) urls.console = net::HostPort{config_.tls.names[0], port}.Url();
  if (!config_.console_url.empty()) urls.console = config_.console_url;
  MUSTER_TRY(scheduler_.Resume());
  gateway_.emplace(loop_, tls.context(), net::HostPort{config_.listen.host, port}, scheduler_.access,
                   std::get<StepServices>(scheduler_.api));
  std::get<PortServices>(scheduler_.api).open = std::bind_front(&Gateway::Open, &*gateway_);
  log::Info("muster-scheduler {} serves cluster {} on {} and {}", kVersion,
            engine_.uncommitted().cluster.id(), urls.api, config_.socket);
  systemd::ReportStatus("serving on " + urls.api);
  return {};
}

}  // namespace muster::scheduler

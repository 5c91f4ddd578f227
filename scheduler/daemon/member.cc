#include "scheduler/daemon/member.h"

#include <unistd.h>

#include <thread>

#include "common/base/timestamps.h"
#include "common/base/version.h"
#include "common/daemon/systemd.h"
#include "common/logging/logging.h"
#include "scheduler/config/shared_config.h"
#include "scheduler/core/users.h"
#include "scheduler/daemon/front.h"
#include "scheduler/daemon/serving.h"
#include "scheduler/replication/follower.h"
#include "scheduler/replication/receiver.h"
#include "scheduler/store/rocksdb_database.h"

namespace muster::scheduler {
namespace {

using namespace std::chrono_literals;

// The founder ran alone until now, and goes on so if the others cannot be reached.
Status Found(const Config& config, const pb::Membership& membership, replication::EtcdClient& etcd,
             const std::string& disk) {
  MUSTER_TRY(CheckStoreIsCurrent(config));
  MUSTER_ASSIGN(const store::Store store,
                store::Store::Open(config.StoreDir(), config.key_dir, UpgradeFor(config)));
  pb::Lead lead;
  lead.set_cluster_id(membership.cluster_id());
  lead.set_term(store.position().term());
  lead.set_leader(membership.own_name());
  (*lead.mutable_in_sync())[membership.own_name()] = disk;
  const Status founded = store.position().epoch() == membership.epoch()
                             ? replication::SharedLog(etcd, "").Found(lead, store.position().index(), 10s)
                             : Invalid("the cluster has been restored since they were invited");
  if (founded.ok()) return ReplaceFile(replication::FoundedMarker(config), "");
  log::Warn("goes on without standbys: {}", founded.error().message);
  MUSTER_TRY(replication::DropMembership(config));
  RestartDaemon();
}

// Nullopt if it needs a copy from the leader.
Result<std::optional<store::Store>> OpenStore(const Config& config) {
  MUSTER_TRY(replication::AdoptStoreCopy(config));
  if (!Exists(config.StoreDir() + "/CURRENT")) return std::optional<store::Store>();
  auto db = store::OpenRocksDb(config.StoreDir());
  if (!db.ok()) {
    log::Warn("{}; the leader will send a new copy", db.error().message);
    return std::optional<store::Store>();
  }
  MUSTER_ASSIGN(store::Store store,
                store::Store::OpenToFollow(std::move(*db), config.StoreDir(), config.key_dir));
  return std::optional(std::move(store));
}

Result<net::TlsContext> SchedulerTls(const net::Credential& authority) {
  constexpr size_t kLongestName = 64;
  const std::string key = net::MakeKey();
  net::CertificateOrder order{.name = core::SchedulerHostKey(HostName()).substr(0, kLongestName)};
  MUSTER_ASSIGN(order.public_key, net::PublicKeyOf(key));
  MUSTER_ASSIGN(const std::string certificate, net::IssueCertificate(authority, order));
  MUSTER_ASSIGN(const std::string fingerprint, net::CertificateFingerprint(authority.certificate));
  return net::TlsContext::ForClient(fingerprint, net::Credential{certificate, key});
}

bool AnswersAsLeader(const net::TlsContext& tls, const pb::Member& member) {
  const net::Patience patience = net::Patience::For(400ms);
  auto connection = net::HttpClient::ConnectTls(replication::AddressOf(member), tls, patience);
  const auto answer = connection.ok()
                          ? connection->Send({.method = "GET", .target = net::kLeaderTarget}, patience)
                          : connection.error();
  return answer.ok() && answer->status == 200;
}

// The files that the configuration names, and that this host would need as the leader.
std::vector<std::string> FindLacking(const Config& config) {
  std::vector<std::string> lacks;
  for (const std::string& path : {config.file_store.credentials_file(), config.notify.login_file,
                                  config.tls.certificate, config.tls.key}) {
    if (!path.empty() && access(path.c_str(), R_OK) != 0)
      lacks.push_back(SystemError("it cannot read " + path).message + "; copy that file there");
  }
  const std::string& dir = config.file_store.url();
  const std::optional<std::string> id = blobs::FileStores(config.BlobsDir(), config.file_store).target();
  if (dir.starts_with('/') && access(Resolve(dir, id.value_or("")).c_str(), W_OK) != 0) {
    lacks.push_back(SystemError("it cannot write to the file store " + dir).message +
                    "; mount it there, and add it to the unit's ReadWritePaths");
  }
  return lacks;
}

// It is never destroyed, since threads that outlive the loop use it.
class Member {
 public:
  Member(Config config, pb::Membership membership, DiskGuard& disk, const net::TlsContext& tls)
      : config_(std::move(config)),
        membership_(std::move(membership)),
        disk_(disk),
        etcd_(membership_, tls),
        receiver_(config_, membership_, tls, standing_) {}

  Status Run(const DaemonStart& start);

 private:
  Status StartListening();
  // Then `config_` may be older than what this host has had the leader load.
  [[nodiscard]] bool HasLoadedFilesSinceStart() const { return LoadedDigest(config_) != loaded_at_start_; }
  [[nodiscard]] Result<Config> StoredConfig() const {
    MUSTER_ASSIGN(const pb::ConfigRecord stored, store_->Config());
    return ConfigFrom(stored, config_);
  }
  // Each of these two has a thread of its own, since a file server may hang.
  void Follow();
  void WatchForLacks();
  Status Lead(store::UnfinishedJobs jobs);

  const Config config_;
  const std::string loaded_at_start_ = LoadedDigest(config_);
  const pb::Membership membership_;
  DiskGuard& disk_;
  net::EventLoop loop_;
  replication::EtcdClient etcd_;
  replication::Standing standing_;
  replication::Receiver receiver_;
  std::unique_ptr<store::Store> store_;
  std::unique_ptr<replication::SharedLog> log_;
  // The rest need the store.
  net::Credential authority_;
  std::function<bool(const pb::Member&)> answers_as_leader_;
  std::unique_ptr<ServerTls> tls_;
  std::unique_ptr<Forwarder> forwarder_;
  std::unique_ptr<Front> front_;
  std::unique_ptr<net::HttpServer> http_;
  // These two come with the lead.
  std::unique_ptr<replication::Leader> leader_;
  std::unique_ptr<Serving> serving_;
};

Status Member::Run(const DaemonStart& start) {
  MUSTER_ASSIGN(const std::string disk, replication::DiskId(config_));
  if (membership_.founder() == membership_.own_name() && !Exists(replication::FoundedMarker(config_)))
    MUSTER_TRY(Found(config_, membership_, etcd_, disk));
  MUSTER_ASSIGN(std::optional<store::Store> opened, OpenStore(config_));
  if (opened) store_ = std::make_unique<store::Store>(std::move(*opened));
  log_ = std::make_unique<replication::SharedLog>(etcd_, store_ ? store_->key().bytes : "");
  standing_.Change([&](replication::Standing::Facts& facts) {
    facts.state.set_version(std::string(kVersion));
    facts.state.set_disk(disk);
    facts.state.set_needs_store(!store_);
    facts.state.set_index(store_ ? store_->position().index() : 0);
  });
  if (store_) MUSTER_TRY(StartListening());
  MUSTER_TRY(receiver_.Start());
  log::Info("muster-scheduler {} is member {} of cluster {}", kVersion, membership_.own_name(),
            membership_.cluster_id());
  std::thread(&Member::Follow, this).detach();
  if (store_) std::thread(&Member::WatchForLacks, this).detach();
  start.ready();
  systemd::ReportReady();
  const systemd::Watchdog watchdog(loop_);
  loop_.RunUntilSignalled();
  if (serving_) {
    serving_->Stop();
    if (const auto successor = leader_->ChooseSuccessor(""); successor.ok())
      (void)leader_->HandOver(*successor);
  }
  log::Info("stopped; jobs run on");
  std::_Exit(0);
}

Status Member::StartListening() {
  MUSTER_ASSIGN(const pb::AuthorityRecord record, store_->Authority());
  authority_ = {record.certificate_pem(), record.key_pem()};
  MUSTER_TRY(ReplaceFile(config_.state_dir + "/ca.pem", authority_.certificate, 0644));
  MUSTER_ASSIGN(tls_,
                ServerTls::Make(loop_, config_, authority_, replication::OwnMember(membership_).address()));
  MUSTER_ASSIGN(const net::TlsContext as_client, SchedulerTls(authority_));
  answers_as_leader_ = std::bind_front(AnswersAsLeader, as_client);
  forwarder_ = std::make_unique<Forwarder>(loop_, config_, membership_, standing_, as_client);
  front_ = std::make_unique<Front>(loop_, config_, membership_, standing_, *store_, *forwarder_);
  http_ = std::make_unique<net::HttpServer>(loop_, *front_);
  MUSTER_TRY(Listen(*http_, config_, *tls_));
  forwarder_->OfferEditedConfig();
  return {};
}

void Member::Follow() {
  replication::Follower follower(config_, membership_, *log_, store_.get(), standing_, answers_as_leader_);
  const auto jobs = std::make_shared<store::UnfinishedJobs>(follower.Run());
  receiver_.Stop();
  loop_.Post([this, jobs] {
    if (const Status leads = Lead(std::move(*jobs)); !leads.ok()) log::Fatal(leads.error().Line());
  });
}

void Member::WatchForLacks() {
  for (; standing_.Get().leader != membership_.own_name(); std::this_thread::sleep_for(5s)) {
    const Result<Config> config = StoredConfig();
    if (IsMissing(config)) continue;
    const std::vector<std::string> lacks =
        config.ok() ? FindLacking(*config)
                    : std::vector{"it cannot load the configuration: " + config.error().Line()};
    standing_.Change([&](replication::Standing::Facts& facts) {
      facts.state.mutable_lacks()->Assign(lacks.begin(), lacks.end());
    });
  }
}

Status Member::Lead(store::UnfinishedJobs jobs) {
  log::Info("takes over, in term {}", log_->term());
  leader_ = std::make_unique<replication::Leader>(loop_, config_, membership_, etcd_, *log_, *store_);
  MUSTER_ASSIGN(const uint64_t format, store_->FormatVersion(config_.StoreDir()));
  store::Upgrade upgrade = UpgradeFor(config_);
  const bool migrates = format <= upgrade.migrations.size();
  // Only a migration is worth an outage for a backup.
  if (!migrates) upgrade.backup_dir.clear();
  MUSTER_TRY(store_->Lead(log_->term(), std::bind_front(&replication::Leader::Commit, leader_.get()),
                          config_.StoreDir(), upgrade));
  MUSTER_ASSIGN(Config config,
                HasLoadedFilesSinceStart() ? StoredConfig() : SettleConfig(config_, *store_, true));
  MUSTER_TRY(WriteStamps(config, store_->position()));
  MUSTER_ASSIGN(core::Snapshot snapshot, LoadSnapshot(*store_, WallMicros(), config.core.rules.half_life,
                                                      migrates ? std::nullopt : std::optional(jobs.Take())));
  serving_ = std::make_unique<Serving>(loop_, std::move(config), *store_, disk_, std::move(snapshot),
                                       authority_, leader_.get());
  MUSTER_TRY(serving_->Start(*tls_, config_.listen.port));
  standing_.Change([&](replication::Standing::Facts& facts) { facts.leader = membership_.own_name(); });
  front_->Lead(*leader_, serving_->router());
  return {};
}

}  // namespace

Status RunMember(Config config, const pb::Membership& membership, DiskGuard& disk, const DaemonStart& start) {
  const pb::Member& own = replication::OwnMember(membership);
  if (own.witness())
    return Invalid("this host is a witness, which runs only etcd", "start muster-etcd instead");
  // So that all hosts can have the same file.
  config.listen.port = static_cast<uint16_t>(own.port());
  if (config.listen.host != "0.0.0.0" && config.listen.host != "::") config.listen.host = own.address();
  MUSTER_ASSIGN(const net::TlsContext tls, replication::MemberTls(membership));
  static Member& member = *new Member(std::move(config), membership, disk, tls);
  return member.Run(start);
}

}  // namespace muster::scheduler

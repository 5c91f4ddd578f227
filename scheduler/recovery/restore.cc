#include "scheduler/recovery/restore.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <ranges>

#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/logging/logging.h"
#include "common/net/event_loop.h"
#include "common/os/checksum.h"
#include "common/os/files.h"
#include "common/os/process.h"
#include "scheduler/blobs/blob_store.h"
#include "scheduler/config/shared_config.h"
#include "scheduler/engine/engine.h"
#include "scheduler/recovery/backup_dir.h"
#include "scheduler/recovery/backup_key.h"
#include "scheduler/recovery/check.h"
#include "scheduler/recovery/log_copy.h"
#include "scheduler/recovery/salvage.h"
#include "scheduler/recovery/stamps.h"
#include "scheduler/tuning/study.h"

namespace muster::scheduler {
namespace {

constexpr uint64_t kSkippedJobs = 100'000;

// Where no trace of the lost time is left, it is taken to have had this many jobs a second, on average.
constexpr int64_t kJobsPerLostSecond = 10;

// They may have run more trials since the backup.
Status StopExperiments(const store::Store& store, int64_t now_micros, std::vector<pb::Record>& records) {
  MUSTER_ASSIGN(const std::vector<uint64_t> ids, store.ExperimentIds(0, SIZE_MAX));
  for (const uint64_t id : ids) {
    MUSTER_ASSIGN(pb::ExperimentRecord record, store.Experiment(id));
    MUSTER_ASSIGN(std::vector<pb::TrialRecord> trials, store.Trials(id, 0, SIZE_MAX));
    tuning::Study study(std::move(record), std::move(trials));
    study.WindDown(pb::ExperimentState::STOPPED,
                   Format("stopped by a restore; `muster tune update {}` lets it go on", id));
    std::ranges::move(study.TakeEffects(now_micros, 0).records, std::back_inserter(records));
  }
  return {};
}

Result<store::StoredBackup> ChooseBackup(const RestoreOrder& order, pb::Backup& report) {
  const std::string& dir = order.backup_dir;
  MUSTER_ASSIGN(const std::vector<store::StoredBackup> backups, store::ListBackups(dir));
  for (const store::StoredBackup& backup : std::views::reverse(backups)) {
    if (order.number != 0 && order.number != backup.number) continue;
    // An older one would lose more than its user expects.
    if (backup.is_damaged) {
      return Error{
          ErrorCode::kFailed,
          Format("cannot restore backup {} of {}: a file of it is missing or damaged", backup.number, dir),
          "choose an older one with --number"};
    }
    if (!IsUnfinished(dir, backup)) return backup;
    report.add_warnings(Format("backup {} was never finished", backup.number));
  }
  return Invalid(
      Format("there is no backup{} in {}", order.number == 0 ? "" : Format(" {}", order.number), dir),
      "name a directory that `muster admin backup` wrote");
}

// Returns false if the backup's copy is damaged, and the state directory has no better one.
Result<bool> RestoreFile(const std::string& backup_dir, const std::string& path, uint64_t size,
                         const Config& config, blobs::BlobFiles& blobs) {
  MUSTER_TRY(trees::CheckPath(path));
  const std::string from = Resolve(backup_dir, path);
  const std::string to = Resolve(config.state_dir, path);
  if (path.ends_with(".log")) return MendLog(from, to, size);
  const auto read_intact = [&](const std::string& file) -> std::optional<std::string> {
    const auto bytes = ReadFile(file, INT_MAX);
    if (!bytes.ok()) return std::nullopt;
    const bool is_intact = path.starts_with("blobs/") ? trees::Decompress(*bytes, BaseName(path)).ok()
                                                      : CheckedMessage(*bytes).has_value();
    return is_intact ? std::optional(*bytes) : std::nullopt;
  };
  const auto parts = Split(path, '/');
  const bool is_blob = parts.size() == 3 && parts[0] == "blobs" && parts[1][0] != '.';
  if (is_blob ? blobs.IsIntact(std::string(parts[1]), BaseName(path)) : read_intact(to).has_value())
    return true;
  const std::optional<std::string> bytes = read_intact(from);
  if (!bytes) return false;
  MUSTER_TRY(MakeDirs(DirName(to)));
  // It may be a stub, which is a link.
  unlink(to.c_str());
  MUSTER_TRY(WriteFile(to, *bytes));
  return true;
}

// The backup may be larger than the scheduler's disk, so blobs go on to the file store as they come.
Status RestoreFiles(const store::Store& store, const Config& config, pb::Backup& report) {
  constexpr uint64_t kMostWaitingBytes = uint64_t{256} << 20;
  blobs::BlobStore blobs(SettingsWhileStopped(store, config));
  const auto target = blobs.stores().Activate();
  if (!target.ok())
    report.add_warnings("files stay on the scheduler's disk for now: " + target.error().Line());
  bool moves = target.ok() && !target->empty();
  const auto manifest = ReadManifest(report.dir(), report.number());
  if (!manifest.ok())
    return Error{ErrorCode::kFailed, "cannot restore: " + manifest.error().message,
                 "choose an older backup with --number"};
  std::vector<std::string> damaged;
  for (const auto& [path, size] : manifest->files()) {
    MUSTER_ASSIGN(const bool is_whole, RestoreFile(report.dir(), path, size, config, blobs.files()));
    if (!is_whole) damaged.push_back(path);
    // A smaller one may be a list of files, which stays.
    if (moves && is_whole && path.starts_with("blobs/") && size >= trees::kBlobBytes / 2)
      blobs.mover().Consider(BaseName(DirName(path)), BaseName(path));
    while (moves && blobs.mover().waiting_bytes() > kMostWaitingBytes) moves = blobs.mover().MoveSome().ok();
  }
  if (!damaged.empty()) {
    report.add_warnings(
        Format("the backup has {} missing or damaged, such as {}; `muster admin check` names the jobs",
               Count(damaged.size(), "file"), Printable(damaged[0])));
  }
  MUSTER_TRY(SyncFileSystem(config.BlobsDir()));
  return SyncFileSystem(config.LogsDir());
}

// From what is left in the state directory.
Floor FloorOf(const Config& config) {
  Floor floor{LatestStamp(config).value_or(pb::LogPosition()).epoch() + 1, HighestLoggedJob(config)};
  const auto store = store::Store::OpenReadOnly(config.StoreDir(), config.key_dir);
  if (const auto cluster = store.ok() ? store->Cluster() : store.error(); cluster.ok())
    floor = {std::max(floor.epoch, cluster->epoch() + 1), std::max(floor.last_job, cluster->last_job())};
  return floor;
}

// Puts the store that `prepare` opens, in the directory that it is given, in the place of the present one.
// Returns sentences on where that one, and the blobs that only it knew, are now.
Result<std::vector<std::string>> ReplaceStore(
    const Config& config, const std::function<Result<store::Store>(const std::string&)>& prepare) {
  const std::string draft = config.StoreDir() + ".new";
  const std::string label = Format(".replaced-{}", WallMicros());
  std::vector<std::string> notes;
  pb::LogPosition position;
  MUSTER_TRY(RemoveTree(draft));
  const auto make = [&]() -> Status {
    MUSTER_ASSIGN(const store::Store store, prepare(draft));
    position = store.position();
    blobs::BlobStore blobs(SettingsWhileStopped(store, config));
    MUSTER_ASSIGN(const size_t unknown, blobs.KeepUnneededIn(label));
    if (unknown > 0)
      notes.push_back(Format("stored data that no job names is kept in {}/{} until you delete it",
                             config.BlobsDir(), label));
    return {};
  };
  if (const Status made = make(); !made.ok()) {
    (void)RemoveTree(draft);
    return made.error();
  }
  if (rename(config.StoreDir().c_str(), (config.StoreDir() + label).c_str()) == 0)
    notes.push_back(
        Format("the store that was replaced is kept in {}{} until you delete it", config.StoreDir(), label));
  if (rename(draft.c_str(), config.StoreDir().c_str()) != 0)
    return SystemError("cannot replace " + config.StoreDir());
  MUSTER_TRY(SyncDir(config.state_dir));
  MUSTER_TRY(WriteStamps(config, position));
  return notes;
}

// Returns a sentence on what is lost.
Result<std::string> RepairStore(const Config& config) {
  const Floor floor = FloorOf(config);
  const pb::LogPosition stamp = LatestStamp(config).value_or(pb::LogPosition());
  std::string loss;
  const auto prepare = [&](const std::string& dir) -> Result<store::Store> {
    std::error_code code;
    std::filesystem::copy(config.StoreDir(), dir, code);
    if (code)
      return Error{ErrorCode::kFailed, Format("cannot copy {}: {}", config.StoreDir(), code.message())};
    MUSTER_ASSIGN(std::unique_ptr<store::Database> db,
                  store::OpenRocksDb(dir, store::OpenMode::kDropDamagedLog));
    MUSTER_ASSIGN(store::Store store, store::Store::Open(std::move(db), config.StoreDir(), config.key_dir));
    MUSTER_TRY(store.Verify());
    MUSTER_TRY(store.Authority());
    const pb::LogPosition& position = store.position();
    if (!stamp.cluster().empty() && stamp.cluster() != position.cluster())
      return Invalid("it is another cluster's");
    MUSTER_ASSIGN(const pb::ClusterRecord cluster, store.Cluster());
    loss =
        Format("it goes on from commit {}, when the last job was {}", position.index(), cluster.last_job());
    if (stamp.epoch() == position.epoch() && stamp.index() > position.index())
      loss += ", without the " + Count(stamp.index() - position.index(), "commit") + " after that";
    MUSTER_TRY(BeginEpoch(store, config.core, floor, {net::MonotonicNow(), WallMicros()}));
    return store;
  };
  MUSTER_ASSIGN(const std::vector<std::string> notes, ReplaceStore(config, prepare));
  return Format("{}; waiting jobs are held, as after a restore; {}", loss, Join(notes, "; "));
}

}  // namespace

Status BeginEpoch(store::Store& store, const core::Settings& settings, Floor floor, core::Now now) {
  MUSTER_ASSIGN(core::Snapshot snapshot, LoadSnapshot(store, now.wall_micros));
  const uint64_t highest = std::max(snapshot.cluster.last_job(), floor.last_job);
  core::Core core(settings, std::move(snapshot), 0, now);
  // The clock makes the epoch rise even if one backup is restored twice.
  MUSTER_TRY(core.Apply(core::Restored{std::max<uint64_t>(floor.epoch, now.wall_micros / 1'000'000),
                                       (highest / kSkippedJobs + 2) * kSkippedJobs},
                        now));
  core.Plan(now, 0);
  std::vector<pb::Record> records = core.TakeEffects().records;
  records.emplace(records.begin())->set_events_dropped(true);
  MUSTER_TRY(StopExperiments(store, now.wall_micros, records));
  return store.Commit(records);
}

uint64_t CountRestore(const std::string& backup_dir) {
  const std::string path = backup_dir + "/restores";
  std::error_code is_missing;
  const uint64_t count = std::filesystem::file_size(path, is_missing);
  if (!IsDirectory(backup_dir + "/meta")) return 0;
  if (const auto file = Open(path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK, 0644); file.ok())
    (void)WriteAll(file->get(), "\n");
  return is_missing ? 0 : count;
}

Result<pb::Backup> Restore(const Config& config, const RestoreOrder& order) {
  if (!Exists(order.backup_dir + "/meta") && errno == EACCES) {
    return Error{ErrorCode::kDenied,
                 Format("{} cannot read {}", LookUpAccount(geteuid()).name, order.backup_dir),
                 "run this as root"};
  }
  pb::Backup report;
  report.set_dir(order.backup_dir);
  MUSTER_ASSIGN(const store::StoredBackup backup, ChooseBackup(order, report));
  report.set_number(backup.number);
  report.set_bytes(backup.bytes);
  MUSTER_TRY(MakeDirs(config.LogsDir()));
  MUSTER_TRY(blobs::BlobStore::Prepare(config.BlobsDir()));
  const auto prepare = [&](const std::string& dir) -> Result<store::Store> {
    MUSTER_TRY(store::UnpackBackup(order.backup_dir, backup.number, dir));
    MUSTER_ASSIGN(std::unique_ptr<store::Database> db, store::OpenRocksDb(dir));
    MUSTER_ASSIGN(const std::string key_id, store::KeyIdOf(*db));
    if (!key_id.empty()) MUSTER_TRY(RestoreKey(key_id, order.backup_dir, order.passphrase, config.key_dir));
    MUSTER_ASSIGN(store::Store store, store::Store::Open(std::move(db), order.backup_dir, config.key_dir));
    MUSTER_ASSIGN(const pb::ClusterRecord cluster, store.Cluster());
    Floor floor = FloorOf(config);
    const auto replaced = store::Store::OpenReadOnly(config.StoreDir(), config.key_dir);
    if (replaced.ok() && replaced->position().cluster() == cluster.id()) {
      MUSTER_ASSIGN(const size_t salvaged, SalvageResults(*replaced, store));
      if (salvaged > 0)
        report.add_warnings(Format("{} submitted or requeued since the backup came from the replaced store",
                                   Count(salvaged, "job")));
    } else {
      const int64_t lost_seconds = std::max<int64_t>(WallMicros() - backup.made_micros, 0) / 1'000'000;
      floor.last_job = std::max(floor.last_job, cluster.last_job() + kJobsPerLostSecond * lost_seconds +
                                                    2 * kSkippedJobs * order.earlier_restores);
    }
    if (backup.label == kLabelWithFiles) MUSTER_TRY(RestoreFiles(store, config, report));
    if (backup.label != kLabelWithFiles)
      report.add_warnings("this backup has no logs or files: jobs have only those that are in " +
                          config.state_dir);
    MUSTER_TRY(BeginEpoch(store, config.core, floor, {net::MonotonicNow(), WallMicros()}));
    return store;
  };
  MUSTER_ASSIGN(const std::vector<std::string> notes, ReplaceStore(config, prepare));
  for (const std::string& note : notes) report.add_warnings(note);
  MUSTER_TRY(ForgetSharedConfig(config));
  MUSTER_TRY(ReplaceFile(LastBackupNote(config), order.backup_dir));
  return report;
}

Result<pb::DataCheck> CheckStopped(const Config& config, const pb::CheckDataRequest& request) {
  pb::DataCheck report;
  if (const Status current = CheckStoreIsCurrent(config); !current.ok()) {
    pb::DataCheck::Problem& problem = *report.add_problems();
    problem.set_path(Printable(config.StoreDir()));
    const auto loss = request.repair() ? RepairStore(config) : Error{};
    problem.set_repaired(loss.ok());
    problem.set_message(
        Printable(loss.ok() ? Format("{}; {}", current.error().message, *loss)
                  : request.repair()
                      ? current.error().message +
                            "; that cannot be repaired: put its files back, or run `muster admin restore`"
                      : current.error().Line()));
    report.set_unrepaired(loss.ok() ? 0 : 1);
    if (!loss.ok()) return report;
  }
  MUSTER_ASSIGN(const store::Store store, store::Store::OpenReadOnly(config.StoreDir(), config.key_dir));
  blobs::BlobStore blobs(SettingsWhileStopped(store, config));
  blobs.LoadCopySets();
  report.MergeFrom(CheckAllFiles(store, blobs, config, request));
  return report;
}

}  // namespace muster::scheduler

#include "scheduler/recovery/stamps.h"

#include <fcntl.h>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/checksum.h"

namespace muster::scheduler {
namespace {

std::string StampPath(const Config& config) { return config.state_dir + "/stamp"; }
std::string BlobsStampPath(const Config& config) { return config.BlobsDir() + "/.stamp"; }

// Its length never changes, so that it can be written in place.
std::string TextOf(const pb::LogPosition& position) {
  return WithChecksum(Format("{} {:020} {:020}\n", position.cluster(), position.epoch(), position.index()));
}

std::optional<pb::LogPosition> ReadStamp(const std::string& path) {
  const auto bytes = ReadFile(path, 1024);
  const auto text = bytes.ok() ? CheckedContent(*bytes) : std::nullopt;
  const auto words = Split(Trim(text.value_or("")), ' ');
  if (words.size() != 3) return std::nullopt;
  pb::LogPosition position;
  position.set_cluster(std::string(words[0]));
  position.set_epoch(std::strtoull(std::string(words[1]).c_str(), nullptr, 10));
  position.set_index(std::strtoull(std::string(words[2]).c_str(), nullptr, 10));
  return position;
}

bool IsBefore(const pb::LogPosition& a, const pb::LogPosition& b) {
  return std::pair(a.epoch(), a.index()) < std::pair(b.epoch(), b.index());
}

bool HasBeenUsed(const Config& config) {
  const auto blobs = ListDir(config.BlobsDir());
  const auto is_owner = [](const std::string& name) { return name[0] != '.' && name != "lost+found"; };
  return Exists(config.state_dir + "/ca.pem") || LatestStamp(config) || HighestLoggedJob(config) > 0 ||
         (blobs.ok() && std::ranges::any_of(*blobs, is_owner));
}

Error Behind(const Config& config, const std::string& evidence) {
  return {ErrorCode::kFailed,
          Format("the store in {} has lost its newest changes: {}", config.StoreDir(), evidence),
          "put the newest store back; to go on without those changes, run `muster admin check --repair`"};
}

}  // namespace

std::optional<pb::LogPosition> LatestStamp(const Config& config) {
  const auto own = ReadStamp(StampPath(config));
  const auto of_blobs = ReadStamp(BlobsStampPath(config));
  return !own || (of_blobs && IsBefore(*own, *of_blobs)) ? of_blobs : own;
}

Status WriteStamps(const Config& config, const pb::LogPosition& position) {
  MUSTER_TRY(MakeDirs(config.BlobsDir()));
  MUSTER_TRY(ReplaceFile(BlobsStampPath(config), TextOf(position)));
  return ReplaceFile(StampPath(config), TextOf(position));
}

uint64_t HighestLoggedJob(const Config& config) {
  uint64_t highest = 0;
  if (const auto names = ListDir(config.LogsDir()); names.ok()) {
    for (const std::string& name : *names) highest = std::max(highest, ParseDigits(name).value_or(0));
  }
  return highest;
}

Status CheckStoreIsCurrent(const Config& config) {
  const auto store = store::Store::OpenReadOnly(config.StoreDir(), config.key_dir);
  if (!IsMissing(store)) MUSTER_TRY(store);
  if (!store.ok() || IsMissing(store->Authority())) {
    if (!HasBeenUsed(config)) return {};
    return Error{
        ErrorCode::kFailed,
        Format("{} has a cluster's files, but not its store: {}", config.state_dir,
               store.ok() ? config.StoreDir() + " has no cluster" : store.error().message),
        Format("put the store back, or run `muster admin restore`; to found a new cluster, move {} away",
               config.state_dir)};
  }
  const pb::LogPosition& position = store->position();
  for (const std::string& path : {StampPath(config), BlobsStampPath(config)}) {
    const std::optional<pb::LogPosition> stamp = ReadStamp(path);
    if (stamp && stamp->cluster() != position.cluster()) {
      return Error{ErrorCode::kFailed,
                   Format("the store in {} is of cluster {}, but {} is of cluster {}", config.StoreDir(),
                          position.cluster(), path, stamp->cluster()),
                   "put back the store, or the files, of the cluster that is to run"};
    }
    if (stamp && IsBefore(position, *stamp)) {
      return Behind(config, Format("it ends at commit {} of epoch {}, and {} has seen commit {} of epoch {}",
                                   position.index(), position.epoch(), path, stamp->index(), stamp->epoch()));
    }
  }
  if (LatestStamp(config)) return {};
  MUSTER_ASSIGN(const pb::ClusterRecord cluster, store->Cluster());
  const uint64_t logged = HighestLoggedJob(config);
  if (logged <= cluster.last_job()) return {};
  return Behind(config, Format("its last job is {}, and {} has logs of job {}", cluster.last_job(),
                               config.LogsDir(), logged));
}

Stamper::Stamper(net::Executor& loop, Engine& engine, const Config& config)
    : loop_(loop), engine_(engine), blobs_stamp_(BlobsStampPath(config)), timer_(loop) {
  if (auto file = Open(StampPath(config), O_WRONLY); file.ok()) stamp_ = std::move(*file);
  engine.Observe([this](const Committed& committed, const core::Effects&) {
    const pb::LogPosition& position = committed.store.position();
    if (std::exchange(stamped_index_, position.index()) == position.index()) return;
    // A stamp that lags only shows less.
    (void)WriteAt(stamp_.get(), 0, TextOf(position));
    if (!std::exchange(is_blobs_stamp_due_, true))
      timer_.Start(std::chrono::seconds(1), [this] { StampBlobs(); });
  });
}

void Stamper::StampBlobs() {
  const auto write = [path = blobs_stamp_, text = TextOf(engine_.store().position())] {
    const auto file = Open(path, O_WRONLY | O_CREAT);
    return file.ok() && WriteAt(file->get(), 0, text).ok();
  };
  net::RunOn(worker_, loop_, write, [this, index = stamped_index_](bool /*is_written*/) {
    is_blobs_stamp_due_ = index != stamped_index_;
    if (is_blobs_stamp_due_) timer_.Start(std::chrono::seconds(1), [this] { StampBlobs(); });
  });
}

}  // namespace muster::scheduler

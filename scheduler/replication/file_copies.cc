#include "scheduler/replication/file_copies.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/net/event_loop.h"
#include "common/os/checksum.h"
#include "filetree/trees/tree.h"
#include "joblog/log_file.h"
#include "joblog/log_frames.h"
#include "scheduler/logs/reader.h"
#include "scheduler/replication/file_walk.h"

namespace muster::replication {
namespace {

Error NotMirrored(const std::string& path) { return Invalid("no copy is kept of " + Quoted(path)); }

// A copy that has gone bad on the leader must not replace one that may be good.
bool WouldSpreadDamage(const std::string& path, const std::string& data) {
  if (path.ends_with("/metrics")) return !CheckedMessage(data) && Exists(path);
  return trees::IsBlobName(BaseName(path)) && Exists(path) && !trees::Decompress(data, BaseName(path)).ok();
}

Status PatchLog(const std::string& path, const pb::MirroredFile& part) {
  MUSTER_ASSIGN(const Fd log, Open(path, O_WRONLY));
  MUSTER_TRY(WriteAt(log.get(), part.offset(), part.data()));
  return fdatasync(log.get()) == 0 ? Status() : SystemError("cannot write " + path);
}

}  // namespace

FileCopies::FileCopies(const scheduler::Config& config)
    : config_(config),
      blobs_(config.BlobsDir()),
      logs_(config.LogsDir(), config.core.log_quota_mib << 20),
      aged_at_(net::MonotonicNow()) {}

Status FileCopies::MakeRoom() {
  const auto has_room = [&](const std::string& dir) {
    const auto free = FreeBytes(dir);
    return !free.ok() || *free >= config_.disk_reserve_mib << 20;
  };
  if (has_room(config_.BlobsDir()) && has_room(config_.LogsDir())) return {};
  for (const char* place : {blobs::kExpiring, blobs::kUnused})
    (void)RemoveTree(Resolve(config_.BlobsDir(), place));
  if (has_room(config_.BlobsDir()) && has_room(config_.LogsDir())) return {};
  return Error{ErrorCode::kFailed, "its disk is full", "free some space in " + config_.state_dir + " there"};
}

Result<std::vector<pb::LogAck>> FileCopies::AppendLogs(
    const google::protobuf::RepeatedPtrField<pb::LogChunk>& chunks) {
  constexpr size_t kMaxOpenJobs = 10'000;
  MUSTER_TRY(MakeRoom());
  if (open_jobs_.size() > kMaxOpenJobs) {
    for (const uint64_t job : std::exchange(open_jobs_, {})) logs_.Close(job);
  }
  for (const pb::LogChunk& chunk : chunks) {
    if (const std::string path = logs::StreamPath("logs", chunk.stream()); !IsMirrored(path))
      return NotMirrored(path);
    open_jobs_.insert(chunk.stream().replica().job());
  }
  return logs_.Append(std::vector(chunks.begin(), chunks.end()));
}

Status FileCopies::Remove(const std::string& path) {
  const std::string owner = BaseName(DirName(path));
  const std::string name = BaseName(path);
  if (!trees::IsBlobName(name)) return RemoveTree(path);
  // The leader is about to delete its object.
  const std::optional<blobs::Stub> stub = blobs_.StubOf(owner, name);
  return stub && !stub->is_on_nodes() ? RemoveTree(path) : blobs_.SetAside(owner, {name}, blobs::kUnused);
}

Status FileCopies::Link(const std::string& path, const std::string& target) {
  const std::string draft = config_.BlobsDir() + "/.link";
  unlink(draft.c_str());
  if (symlink(target.c_str(), draft.c_str()) != 0 || rename(draft.c_str(), path.c_str()) != 0)
    return SystemError("cannot write " + path);
  return {};
}

Status FileCopies::Apply(const google::protobuf::RepeatedPtrField<pb::MirroredFile>& files) {
  std::map<std::string, std::map<std::string, const std::string*>> frames_by_owner;
  std::set<std::string> changed_dirs;
  if (std::ranges::any_of(files, &pb::MirroredFile::has_data)) MUSTER_TRY(MakeRoom());
  for (const pb::MirroredFile& file : files) {
    if (!IsMirrored(file.path())) return NotMirrored(file.path());
    const std::string path = Resolve(config_.state_dir, file.path());
    const std::string dir = DirName(path);
    if (!IsDirectory(dir)) {
      if (!file.has_data() && !file.has_link()) continue;
      MUSTER_TRY(MakeDirs(dir));
      changed_dirs.insert(DirName(dir));
    }
    if (file.has_data() && WouldSpreadDamage(path, file.data())) continue;
    if (file.has_data() && trees::IsBlobName(BaseName(path))) {
      frames_by_owner[BaseName(dir)][BaseName(path)] = &file.data();
    } else if (file.has_data()) {
      MUSTER_TRY(path.ends_with(".log") ? PatchLog(path, file) : ReplaceFile(path, file.data()));
    } else {
      MUSTER_TRY(file.has_link() ? Link(path, file.link()) : Remove(path));
      changed_dirs.insert(dir);
    }
  }
  for (const auto& [owner, frames] : frames_by_owner) MUSTER_TRY(blobs_.Write(owner, frames));
  for (const std::string& dir : changed_dirs) {
    if (IsDirectory(dir)) MUSTER_TRY(SyncDir(dir));
  }
  return {};
}

Result<pb::MirroredFile> FileCopies::Read(const pb::MirroredFile& wanted) {
  if (!IsMirrored(wanted.path())) return NotMirrored(wanted.path());
  const std::string path = Resolve(config_.state_dir, wanted.path());
  pb::MirroredFile file;
  if (path.ends_with(".log")) {
    MUSTER_ASSIGN(const Fd log, Open(path, O_RDONLY));
    MUSTER_ASSIGN(FrameRun run, ReadFrames(log.get(), wanted.offset(), kSegmentBytes));
    file.set_offset(run.offset);
    file.set_data(std::move(run.frames));
  } else if (trees::IsBlobName(BaseName(path))) {
    MUSTER_ASSIGN(*file.mutable_data(), blobs_.Read(BaseName(DirName(path)), BaseName(path)));
  } else {
    file = ReadMirroredFile(config_.state_dir, wanted.path()).value_or(file);
  }
  return file;
}

// The comparison with the leader covers the contents of all other files.
void FileCopies::FindDamage(const pb::MirroredFile& listed, pb::StandbyReply& reply) const {
  const std::string path = Resolve(config_.state_dir, listed.path());
  std::vector<std::pair<uint64_t, uint64_t>> ranges;
  if (path.ends_with(".log")) {
    const auto found = logs::FindDamage(path, listed.version());
    ranges = found.ok() ? *found : decltype(ranges){{0, listed.version()}};
  } else if (trees::IsBlobName(BaseName(path)) && !listed.has_link()) {
    const auto frame = ReadFile(path, 2 * trees::kBlobBytes);
    if (!frame.ok() || !trees::Decompress(*frame, BaseName(path)).ok()) ranges.emplace_back();
  }
  // It may have been removed meanwhile, or have become a stub.
  if (!ranges.empty() && !Exists(path)) return;
  for (const auto& [begin, end] : ranges) {
    pb::StandbyReply::Damage& damage = *reply.add_damage();
    damage.set_path(listed.path());
    damage.set_begin(begin);
    damage.set_end(end);
  }
}

Status FileCopies::Tidy() {
  MUSTER_TRY(blobs_.ForgetSetAsideObjects());
  if (net::MonotonicNow() < aged_at_ + std::chrono::hours(6)) return {};
  aged_at_ = net::MonotonicNow();
  return blobs_.Replace(blobs::kExpiring, blobs::kUnused);
}

}  // namespace muster::replication

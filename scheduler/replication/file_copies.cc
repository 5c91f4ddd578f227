#include "scheduler/replication/file_copies.h"

#include <unistd.h>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/net/event_loop.h"
#include "filetree/trees/tree.h"
#include "scheduler/replication/file_walk.h"

namespace muster::replication {
namespace {

Error NotMirrored(const std::string& path) { return Invalid("no copy is kept of " + Quoted(path)); }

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
    if (file.has_data() && trees::IsBlobName(BaseName(path))) {
      frames_by_owner[BaseName(dir)][BaseName(path)] = &file.data();
    } else if (file.has_data()) {
      MUSTER_TRY(ReplaceFile(path, file.data()));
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

Status FileCopies::Tidy() {
  MUSTER_TRY(blobs_.ForgetSetAsideObjects());
  if (net::MonotonicNow() < aged_at_ + std::chrono::hours(6)) return {};
  aged_at_ = net::MonotonicNow();
  return blobs_.Replace(blobs::kExpiring, blobs::kUnused);
}

}  // namespace muster::replication

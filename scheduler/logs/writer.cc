#include "scheduler/logs/writer.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/base/format.h"
#include "common/base/text.h"
#include "joblog/log_file.h"
#include "joblog/log_frames.h"

namespace muster::logs {
namespace {

// A crash can leave part of a chunk at the end, and a chunk lies within one segment. It was never
// acknowledged, so it will come again. So will what follows damage, since the sender still has its spool.
Result<uint64_t> CutTornEnd(int fd) {
  MUSTER_ASSIGN(const uint64_t size, FileSize(fd));
  const uint64_t start = (std::max<uint64_t>(size, 1) - 1) / kSegmentBytes * kSegmentBytes;
  MUSTER_ASSIGN(const std::string segment, ReadAt(fd, start, size - start));
  const uint64_t whole = start + WholeFrames(segment).size();
  if (whole < size && ftruncate(fd, static_cast<off_t>(whole)) != 0) return SystemError("cannot repair");
  return whole;
}

}  // namespace

std::string StreamPath(const std::string& root, const pb::StreamId& stream) {
  const pb::ReplicaId& id = stream.replica();
  return Format("{}/{}/{}-{}-{}-{}.log", root, id.job(), id.attempt(), id.attempt_uid(), stream.step(),
                stream.rank());
}

std::optional<pb::StreamId> StreamAt(std::string_view path) {
  const std::string name = BaseName(path);
  const std::vector<std::string_view> parts = Split(Split(name, '.')[0], '-');
  if (parts.size() != 4) return std::nullopt;
  const auto number = [](std::string_view digits) { return ParseDigits(digits).value_or(0); };
  pb::StreamId stream;
  stream.mutable_replica()->set_job(number(BaseName(DirName(path))));
  stream.mutable_replica()->set_attempt(number(parts[0]));
  stream.mutable_replica()->set_attempt_uid(std::string(parts[1]));
  stream.set_step(number(parts[2]));
  stream.set_rank(number(parts[3]));
  return IsUtf8(parts[1]) && path.ends_with(StreamPath("", stream)) ? std::optional(stream) : std::nullopt;
}

Result<std::vector<pb::LogAck>> Writer::Append(std::span<const pb::LogChunk> chunks) {
  auto acks = WriteAndSync(chunks);
  if (acks.ok()) return acks;
  for (const pb::LogChunk& chunk : chunks) Close(chunk.stream().replica().job());
  return acks.error().At("cannot store logs in " + root_);
}

Status RemoveEarlyLogs(const std::string& root, uint64_t job, uint32_t first_kept) {
  const std::string dir = Format("{}/{}", root, job);
  MUSTER_ASSIGN(const std::vector<std::string> names, ListDir(dir));
  for (const std::string& name : names) {
    if (ParseDigits(name.substr(0, name.find('-'))).value_or(first_kept) < first_kept)
      MUSTER_TRY(RemoveTree(Resolve(dir, name)));
  }
  return {};
}

Result<pb::LogAck> Writer::Write(const pb::LogChunk& chunk, Unsynced& unsynced) {
  const std::string path = StreamPath(root_, chunk.stream());
  std::map<std::string, uint64_t>& sizes = sizes_[chunk.stream().replica().job()];
  if (!sizes.contains(path)) {
    MUSTER_TRY(MakeDirs(DirName(path)));
    unsynced.dirs.insert({root_, DirName(path)});
  }
  Fd& file = unsynced.files[path];
  if (!file.valid()) {
    MUSTER_ASSIGN(file, Open(path, O_RDWR | O_CREAT));
  }
  if (!sizes.contains(path)) {
    MUSTER_ASSIGN(sizes[path], CutTornEnd(file.get()));
  }
  uint64_t& size = sizes[path];
  const uint64_t before = size;
  if (chunk.has_gap_from() && chunk.gap_from() <= size) size = std::max(size, chunk.offset());
  pb::LogAck ack;
  *ack.mutable_stream() = chunk.stream();
  ack.set_chunk_bytes(chunk.frames().size());
  ack.set_verdict(chunk.offset() > size ? pb::LogAck::REWIND : pb::LogAck::STORED);
  if (chunk.offset() <= size && size - chunk.offset() < chunk.frames().size()) {
    const std::string_view fresh =
        WholeFrames(std::string_view(chunk.frames()).substr(size - chunk.offset()));
    // Only damage to the spool gets here, and sending it again would not mend that.
    if (fresh.empty()) ack.set_verdict(pb::LogAck::DISCARD);
    MUSTER_TRY(WriteAt(file.get(), size, fresh));
    size += fresh.size();
    // A file system without holes keeps it all; the disk reserve still guards the store.
    (void)EnforceQuota(file.get(), before, size, quota_bytes_);
  }
  ack.set_stored(size);
  return ack;
}

Result<std::vector<pb::LogAck>> Writer::WriteAndSync(std::span<const pb::LogChunk> chunks) {
  Unsynced unsynced;
  std::vector<pb::LogAck> acks;
  for (const pb::LogChunk& chunk : chunks) {
    MUSTER_ASSIGN(acks.emplace_back(), Write(chunk, unsynced));
  }
  for (const auto& [path, file] : unsynced.files) {
    if (fdatasync(file.get()) != 0) return SystemError("cannot sync " + path);
  }
  for (const std::string& dir : unsynced.dirs) MUSTER_TRY(SyncDir(dir));
  return acks;
}

}  // namespace muster::logs

// Keeps jobs' output: one file of frames for each process of each attempt, the same bytes as in its spool.
// The calls block. Use a Writer from one thread.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "common/os/files.h"
#include "proto/agent.pb.h"

namespace muster::logs {

std::string StreamPath(const std::string& root, const pb::StreamId& stream);
// The stream of which `path` is the StreamPath, but for its replica's position. Nullopt for any other path.
std::optional<pb::StreamId> StreamAt(std::string_view path);

// Deletes the job's logs of the attempts below `first_kept`. Its metrics stay.
Status RemoveEarlyLogs(const std::string& root, uint64_t job, uint32_t first_kept);

class Writer {
 public:
  // `quota_bytes` applies to each file.
  Writer(std::string root, uint64_t quota_bytes) : root_(std::move(root)), quota_bytes_(quota_bytes) {}

  // Returns one acknowledgement per chunk, once everything is synced. Bytes that a file already has are
  // skipped. After an error, all the chunks must be sent again.
  Result<std::vector<pb::LogAck>> Append(std::span<const pb::LogChunk> chunks);
  // Frees what is remembered of the job's files.
  void Close(uint64_t job) { sizes_.erase(job); }

 private:
  // What Append has yet to sync.
  struct Unsynced {
    std::map<std::string, Fd> files;
    std::set<std::string> dirs;
  };

  Result<pb::LogAck> Write(const pb::LogChunk& chunk, Unsynced& unsynced);
  Result<std::vector<pb::LogAck>> WriteAndSync(std::span<const pb::LogChunk> chunks);

  std::string root_;
  uint64_t quota_bytes_;
  // By job and path: how much of each file is known to be whole frames.
  std::map<uint64_t, std::map<std::string, uint64_t>> sizes_;
};

}  // namespace muster::logs

// Lists the files that standbys have copies of, in an order that is the same on every host: logs and their
// metrics, blobs, copy sets and the list of file stores. Paths are relative to the state directory.
#pragma once

#include <optional>
#include <vector>

#include "proto/replication.pb.h"

namespace muster::replication {

// Whether `path` has the form of such a file's, or of a job's directory of logs.
bool IsMirrored(std::string_view path);
bool ComesBefore(std::string_view path, std::string_view other);

// Holds one directory's names at a time, and blocks.
class FileWalk {
 public:
  explicit FileWalk(std::string state_dir) : state_dir_(std::move(state_dir)) {}

  // The next file's path and version, and a stub's link. Nullopt at the end.
  std::optional<pb::MirroredFile> Next();

 private:
  const std::string state_dir_;
  // The paths still to visit, last first.
  std::vector<std::string> pending_ = {"logs", "blobs"};
};

// The file at `path` with its content, or without any if it is gone. Nullopt if it cannot be read.
std::optional<pb::MirroredFile> ReadMirroredFile(const std::string& state_dir, const std::string& path);

}  // namespace muster::replication

// Reads the log files that logs::Writer keeps. The calls block. Damage is reported in place of the output
// that it hides.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "proto/api.pb.h"

namespace muster::logs {

struct Source {
  std::string path;
  uint32_t rank = 0;
  // The byte offset at which the last read ended. Absent for the first read.
  std::optional<uint64_t> offset = {};
  // How long the file is known to be. If it has less, its end is damaged.
  uint64_t known_size = 0;
};

struct Query {
  std::vector<Source> sources;
  // For sources without an offset: start early enough to give this many lines, or a few more so that the
  // first of them is not cut.
  std::optional<uint32_t> tail = {};
  // Leaves out output from before this wall-clock time.
  int64_t since_micros = 0;
};

struct Page {
  // In order of time, except that the pieces of one source always keep their order.
  std::vector<pb::LogPiece> pieces;
  // Where to continue reading: one offset for each source.
  std::vector<uint64_t> offsets;
  bool more = false;
};

// Reads the next output of all sources, a few MiB at most.
Result<Page> ReadPage(const Query& query);
// The ranges of the log at `path` that are damaged, as pairs of offsets. `known_size` is as in Source.
Result<std::vector<std::pair<uint64_t, uint64_t>>> FindDamage(const std::string& path, uint64_t known_size);

// The last `count` lines of a log, cleaned so that they are safe to show, and cut to 500 characters each.
Result<std::string> LastLines(const std::string& path, uint32_t count);

}  // namespace muster::logs

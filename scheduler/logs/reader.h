// Reads what the Writer keeps. It blocks. A missing file is an empty one.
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
  // Where the last read ended. Absent at first.
  std::optional<uint64_t> offset = {};
};

struct Query {
  std::vector<Source> sources;
  // For sources without an offset: start early enough to give this many lines, and more than that if
  // the first might be cut.
  std::optional<uint32_t> tail = {};
  int64_t since_micros = 0;
};

struct Page {
  // In order of time, and each source's in their own order.
  std::vector<pb::LogPiece> pieces;
  // One for each source.
  std::vector<uint64_t> offsets;
  bool more = false;
};

// A few MiB at most.
Result<Page> ReadPage(const Query& query);
// Safe to show, and of at most 500 characters each.
Result<std::string> LastLines(const std::string& path, uint32_t count);

}  // namespace muster::logs

#include "scheduler/logs/reader.h"

#include <fcntl.h>

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/base/units.h"
#include "common/os/files.h"
#include "joblog/log_file.h"
#include "joblog/log_frames.h"
#include "joblog/log_lines.h"

namespace muster::logs {
namespace {

constexpr size_t kPageBytes = size_t{1} << 20;
// Each source gives at least a frame, so with many of them a page grows, up to this.
constexpr size_t kMaxPageBytes = size_t{8} << 20;
constexpr uint64_t kMaxTailBytes = uint64_t{64} << 20;

struct Block {
  // Before `run.offset` if a gap lies between.
  uint64_t offset = 0;
  FrameRun run = {};
};

Result<uint64_t> TailOffset(int fd, uint32_t lines, uint64_t max_bytes) {
  MUSTER_ASSIGN(const uint64_t size, FileSize(fd));
  uint64_t offset = size;
  uint64_t seen = 0;
  while (offset > 0) {
    const uint64_t span = std::min<uint64_t>(offset, 2 * kMaxFrameBytes);
    MUSTER_ASSIGN(const std::string block, ReadAt(fd, offset - span, span));
    std::string_view rest = block;
    // A gap, of which the reader should hear, or a torn end, which can only be found from the front.
    if (!LastFrame(rest)) return (offset - 1) / kSegmentBytes * kSegmentBytes;
    while (const auto frame = LastFrame(rest)) {
      rest.remove_suffix(frame->encoded_size());
      offset -= frame->encoded_size();
      if (IsShown(frame->channel)) seen += std::ranges::count(frame->data, '\n');
      if (seen > lines || size - offset > max_bytes) return offset;
    }
  }
  return offset;
}

Result<Block> ReadBlock(const Source& source, std::optional<uint32_t> tail, size_t limit,
                        uint64_t max_tail_bytes) {
  Block block{source.offset.value_or(0)};
  const auto file = Open(source.path, O_RDONLY);
  if (!file.ok()) return file.error().code == ErrorCode::kNotFound ? Result<Block>(block) : file.error();
  if (tail && !source.offset) {
    MUSTER_ASSIGN(block.offset, TailOffset(file->get(), *tail, max_tail_bytes));
  }
  if (limit == 0) return Block{block.offset, {.offset = block.offset, .more = true}};
  MUSTER_ASSIGN(block.run, ReadFrames(file->get(), block.offset, limit));
  return block;
}

pb::LogPiece GapNotice(const Source& source, uint64_t bytes, int64_t micros, bool is_damage) {
  pb::LogPiece piece;
  piece.set_rank(source.rank);
  piece.set_gap_bytes(bytes);
  *piece.mutable_time() = ToTimestamp(micros);
  piece.set_data(is_damage ? Format("\nmuster: about {} of output are missing here, as {} is damaged; "
                                    "an administrator can try `muster admin check --repair`\n",
                                    FormatBytes(bytes), source.path)
                           : Format("\nmuster: about {} of output over the log quota are left out here\n",
                                    FormatMebibytes(std::max<uint64_t>(bytes >> 20, 1))));
  return piece;
}

// Takes the block's frames up to `horizon`, and returns how many bytes those are.
size_t TakeFrames(std::string_view bytes, uint32_t rank, int64_t since, int64_t horizon,
                  std::vector<std::pair<int64_t, pb::LogPiece>>& pieces) {
  size_t taken = 0;
  // A clock that is set back must not reorder a process's own output.
  int64_t order = INT64_MIN;
  while (const auto frame = FirstFrame(bytes.substr(taken))) {
    if (frame->micros > horizon) break;
    taken += frame->encoded_size();
    order = std::max(order, frame->micros);
    if (frame->micros < since || !IsShown(frame->channel)) continue;
    pb::LogPiece& piece = pieces.emplace_back(order, pb::LogPiece()).second;
    piece.set_rank(rank);
    *piece.mutable_time() = ToTimestamp(frame->micros);
    piece.set_data(std::string(frame->data));
    piece.set_is_error(frame->channel == LogChannel::kError);
  }
  return taken;
}

int64_t LatestTime(std::string_view bytes) {
  int64_t latest = INT64_MIN;
  while (const auto frame = FirstFrame(bytes)) {
    latest = std::max(latest, frame->micros);
    bytes.remove_prefix(frame->encoded_size());
  }
  return latest;
}

}  // namespace

Result<Page> ReadPage(const Query& query) {
  const size_t share = std::max(kPageBytes / std::max<size_t>(query.sources.size(), 1), kMaxFrameBytes);
  std::vector<Block> blocks;
  size_t total = 0;
  // Later output waits for the next page, which may have earlier output of another source.
  int64_t horizon = INT64_MAX;
  for (const Source& source : query.sources) {
    MUSTER_ASSIGN(Block block,
                  ReadBlock(source, query.tail, total < kMaxPageBytes ? share : 0, kMaxTailBytes));
    total += block.run.frames.size();
    if (block.run.more && !block.run.frames.empty()) {
      horizon = std::min(horizon, LatestTime(block.run.frames));
    }
    blocks.push_back(std::move(block));
  }
  Page page;
  std::vector<std::pair<int64_t, pb::LogPiece>> pieces;
  for (size_t i = 0; i < blocks.size(); ++i) {
    const auto& [offset, run] = blocks[i];
    const auto first = FirstFrame(run.frames);
    const bool due = first && first->micros <= horizon;
    const Source& source = query.sources[i];
    if (due && run.offset > offset && first->micros >= query.since_micros) {
      pieces.emplace_back(first->micros,
                          GapNotice(source, run.offset - offset, first->micros, run.skipped_damage));
    }
    uint64_t next =
        due ? run.offset + TakeFrames(run.frames, source.rank, query.since_micros, horizon, pieces) : offset;
    // The read after the last frames finds none, and tells of a missing end.
    const bool is_short = next < source.known_size;
    if (is_short && run.frames.empty() && !run.more) {
      pieces.emplace_back(INT64_MAX, GapNotice(source, source.known_size - next, WallMicros(), true));
      next = source.known_size;
    }
    page.offsets.push_back(next);
    page.more |= run.more || (is_short && !run.frames.empty());
  }
  std::ranges::stable_sort(pieces, {}, &std::pair<int64_t, pb::LogPiece>::first);
  for (auto& [order, piece] : pieces) page.pieces.push_back(std::move(piece));
  return page;
}

Result<std::vector<std::pair<uint64_t, uint64_t>>> FindDamage(const std::string& path, uint64_t known_size) {
  std::vector<std::pair<uint64_t, uint64_t>> ranges;
  for (Source source{.path = path};;) {
    MUSTER_ASSIGN(const Block block, ReadBlock(source, {}, kSegmentBytes, 0));
    if (block.run.frames.empty()) {
      if (block.offset < known_size) ranges.emplace_back(block.offset, known_size);
      return ranges;
    }
    if (block.run.skipped_damage) ranges.emplace_back(block.offset, block.run.offset);
    source.offset = block.run.offset + block.run.frames.size();
  }
}

Result<std::string> LastLines(const std::string& path, uint32_t count) {
  constexpr size_t kMaxLineWidth = 500;
  std::vector<std::string> lines;
  const auto keep = [&](std::string_view line) {
    lines.push_back(Shorten(CleanLine(line, Colour::kDrop), kMaxLineWidth));
    if (lines.size() > count) lines.erase(lines.begin());
  };
  LineAssembler assembler;
  Source source{.path = path};
  // They may begin in the segment before the last.
  for (int segments = 0; segments < 2; ++segments) {
    MUSTER_ASSIGN(const Block block, ReadBlock(source, count, kSegmentBytes, kSegmentBytes / 2));
    std::string_view rest = block.run.frames;
    while (const auto frame = FirstFrame(rest)) {
      rest.remove_prefix(frame->encoded_size());
      if (IsShown(frame->channel)) assembler.Feed(frame->data, keep);
    }
    source.offset = block.run.offset + block.run.frames.size();
  }
  if (!assembler.unfinished().empty()) keep(assembler.unfinished());
  return Join(lines, "\n");
}

}  // namespace muster::logs

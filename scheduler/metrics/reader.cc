#include "scheduler/metrics/reader.h"

#include <fcntl.h>

#include "common/base/timestamps.h"
#include "common/os/checksum.h"
#include "common/os/files.h"
#include "joblog/log_file.h"

namespace muster::metrics {
namespace {

constexpr int kSegmentsPerTurn = 2;
constexpr uint64_t kBytesPerCheckpoint = 4 * kSegmentBytes;
constexpr size_t kMaxCheckpointBytes = size_t{16} << 20;
constexpr size_t kMaxCachedBytes = size_t{64} << 20;

}  // namespace

Follower::Follower(const Source& source, MetricScanner scanner)
    : scanner_(std::move(scanner)), series_(source.kept_names) {
  const auto bytes = ReadFile(source.checkpoint_path, kMaxCheckpointBytes);
  pb::MetricsCheckpoint saved;
  const auto content = bytes.ok() ? CheckedMessage(*bytes) : std::nullopt;
  if (!content || !saved.ParseFromString(std::string(*content)) ||
      saved.format_version() != kCheckpointVersion || saved.unfinished_lines_size() != kLogChannels ||
      saved.attempt() > source.attempt) {
    has_lost_checkpoint_ = bytes.ok();
    if (source.first_logged_attempt > 0) damaged_ = source.checkpoint_path;
    return;
  }
  attempt_ = saved.attempt();
  offset_ = saved.offset();
  series_.Restore(saved.list());
  if (saved.list().has_damage()) damaged_ = "an expired log";
  for (int channel = 0; channel < saved.unfinished_lines_size(); ++channel)
    Feed(static_cast<LogChannel>(channel), saved.unfinished_lines(channel));
}

Result<bool> Follower::CatchUp(const Source& source) {
  bool more = true;
  // A request that waited for its turn may know of an earlier attempt than one that overtook it.
  for (int turn = 0; more && turn < kSegmentsPerTurn && attempt_ <= source.attempt; ++turn) {
    MUSTER_ASSIGN(more, ReadSegment(source));
    if (more || (attempt_ == source.attempt && !source.ended)) continue;
    EndLines();
    if (attempt_ == source.attempt) continue;
    ++attempt_;
    offset_ = 0;
    more = true;
  }
  const bool is_done = !more || attempt_ > source.attempt;
  if (is_done && source.saves) MUSTER_TRY(Save(source.checkpoint_path));
  // If it cannot be written, the logs are read again.
  if (unsaved_bytes_ >= kBytesPerCheckpoint && !met_damage()) (void)Save(source.checkpoint_path);
  return is_done;
}

Result<bool> Follower::ReadSegment(const Source& source) {
  const auto log = source.log_of(attempt_);
  if (IsMissing(log) || attempt_ < source.first_logged_attempt) return false;
  MUSTER_TRY(log);
  const auto file = Open(log->path, O_RDONLY);
  if (!IsMissing(file)) MUSTER_TRY(file);
  MUSTER_ASSIGN(const FrameRun run,
                file.ok() ? ReadFrames(file->get(), offset_, kSegmentBytes) : FrameRun{offset_});
  const bool is_short = run.offset + run.frames.size() < log->known_size;
  if (run.skipped_damage || (is_short && run.frames.empty())) damaged_ = log->path;
  // The checkpoint is written before the quota cuts anything out, so it should have begun past this gap.
  if (run.offset > offset_ && !met_damage() && has_lost_checkpoint_) damaged_ = source.checkpoint_path;
  if (run.offset > offset_) {
    lines_ = {};
    is_cut_.fill(true);
  }
  for (std::string_view rest = run.frames; const auto frame = FirstFrame(rest);) {
    rest.remove_prefix(frame->encoded_size());
    micros_ = frame->micros;
    if (source.from_file == (frame->channel == LogChannel::kMetricsFile)) Feed(frame->channel, frame->data);
  }
  offset_ = run.offset + run.frames.size();
  unsaved_bytes_ += run.frames.size();
  return run.more || (is_short && !run.frames.empty());
}

void Follower::Feed(LogChannel channel, std::string_view text) {
  const auto index = static_cast<size_t>(channel);
  const bool in_file = channel == LogChannel::kMetricsFile;
  const MetricScanner::Found add = [this](std::string_view name, double value) {
    series_.Add(name, value, micros_, attempt_);
  };
  const auto scan = [&](std::string_view line) {
    if (!std::exchange(is_cut_[index], false)) scanner_.Scan(line, in_file, add);
  };
  // Of most output only the first and the last line matter, as parts of lines in other frames.
  if (const size_t first = text.find('\n');
      first != std::string_view::npos && !in_file && !scanner_.MayFindIn(text)) {
    lines_[index].Feed(text.substr(0, first + 1), scan);
    text.remove_prefix(text.rfind('\n') + 1);
  }
  lines_[index].Feed(text, scan);
}

void Follower::EndLines() {
  for (size_t channel = 0; channel < kLogChannels; ++channel) Feed(static_cast<LogChannel>(channel), "\n");
}

pb::MetricList Follower::List(const std::vector<std::string>* with_points) const {
  pb::MetricList list = series_.List(with_points);
  if (met_damage()) list.set_damage(damaged_ + " is damaged, so points may be missing");
  return list;
}

Status Follower::Save(const std::string& path) {
  pb::MetricsCheckpoint saved;
  saved.set_format_version(kCheckpointVersion);
  saved.set_attempt(attempt_);
  saved.set_offset(offset_);
  for (const LineAssembler& lines : lines_) saved.add_unfinished_lines(lines.Saved());
  *saved.mutable_list() = List(nullptr);
  unsaved_bytes_ = 0;
  return ReplaceFile(path, WithChecksum(saved.SerializeAsString()));
}

size_t Follower::bytes() const {
  // A guess that covers its patterns.
  size_t total = (size_t{32} << 10) + series_.bytes();
  for (const LineAssembler& lines : lines_) total += lines.unfinished().capacity();
  return total;
}

Result<const Follower*> Reader::Read(const Source& source) {
  if (const auto known = by_job_.find(source.job); known != by_job_.end() && known->second->is_stale) {
    bytes_ -= known->second->bytes;
    newest_first_.erase(known->second);
    by_job_.erase(known);
  }
  if (const auto known = by_job_.find(source.job); known != by_job_.end()) {
    newest_first_.splice(newest_first_.begin(), newest_first_, known->second);
  } else {
    MUSTER_ASSIGN(MetricScanner scanner, MetricScanner::Make(source.patterns));
    newest_first_.push_front({source.job, Follower(source, std::move(scanner))});
    by_job_[source.job] = newest_first_.begin();
  }
  Entry& entry = newest_first_.front();
  const Result<bool> done = entry.follower.CatchUp(source);
  bytes_ -= std::exchange(entry.bytes, entry.follower.bytes());
  bytes_ += entry.bytes;
  while (bytes_ > kMaxCachedBytes && newest_first_.size() > 1) {
    bytes_ -= newest_first_.back().bytes;
    by_job_.erase(newest_first_.back().job);
    newest_first_.pop_back();
  }
  MUSTER_TRY(done);
  entry.is_stale = *done && entry.follower.met_damage();
  return *done ? &entry.follower : nullptr;
}

}  // namespace muster::metrics

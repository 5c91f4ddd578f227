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
      saved.format_version() != kCheckpointVersion || saved.attempt() > source.attempt) {
    has_lost_checkpoint_ = bytes.ok();
    if (source.first_logged_attempt > 0) damaged_ = source.checkpoint_path;
    return;
  }
  attempt_ = saved.attempt();
  offset_ = saved.offset();
  series_.Restore(saved);
  software_ = {saved.image_digest(),
               {saved.packages().begin(), saved.packages().end()},
               {saved.built_packages().begin(), saved.built_packages().end()}};
  if (saved.list().has_damage()) damaged_ = "an expired log";
  for (int at = 0; std::cmp_less(at, streams_.size()); ++at) streams_.at(at).Restore(saved, at);
  if (saved.unfinished_lines_size() == kLogChannels) finding_ = *saved.unfinished_lines().rbegin();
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
  if (is_done && !source.ended) {
    for (Stream& stream : streams_) stream.Peek(Sink());
  }
  if (is_done && source.saves) MUSTER_TRY(Save(source));
  // If it cannot be written, the logs are read again.
  if (unsaved_bytes_ >= kBytesPerCheckpoint && !met_damage()) (void)Save(source);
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
    for (Stream& stream : streams_) stream.Cut();
    finding_ = "cut";
  }
  for (std::string_view rest = run.frames; const auto frame = FirstFrame(rest);) {
    rest.remove_prefix(frame->encoded_size());
    micros_ = frame->micros;
    if (frame->channel == LogChannel::kFindings) {
      ReadFindings(frame->data);
    } else if (source.from_file == (frame->channel == LogChannel::kMetricsFile)) {
      streams_.at(static_cast<size_t>(frame->channel)).Feed(frame->data, Sink());
    }
  }
  offset_ = run.offset + run.frames.size();
  unsaved_bytes_ += run.frames.size();
  return run.more || (is_short && !run.frames.empty());
}

void Follower::ReadFindings(std::string_view text) {
  for (size_t end = 0; (end = text.find('\n')) != std::string_view::npos; text.remove_prefix(end + 1)) {
    const std::string line = std::exchange(finding_, "").append(text.substr(0, end));
    if (const auto renaming = ReadRenaming(line); renaming && CheckMetricName(renaming->to).ok())
      series_.RenameLogged(renaming->from, renaming->to);
    const auto scalar = ReadFinding(line, software_);
    if (!scalar || !CheckMetricName(scalar->name).ok()) continue;
    series_.Add({scalar->name,
                 scalar->value,
                 {scalar->step, scalar->epoch},
                 scalar->micros,
                 attempt_,
                 pb::SeriesState::LOGGER});
  }
  if (finding_.size() < kMaxFrameData) finding_ += text;
}

void Follower::EndLines() {
  for (Stream& stream : streams_) stream.End(Sink());
  finding_.clear();
  series_.EndPass(0);
}

pb::MetricList Follower::List(const std::vector<std::string>* with_points) const {
  pb::MetricList list = series_.List(with_points);
  if (met_damage()) list.set_damage(damaged_ + " is damaged, so points may be missing");
  return list;
}

Status Follower::Save(const Source& source) {
  pb::MetricsCheckpoint saved;
  saved.set_format_version(kCheckpointVersion);
  saved.set_attempt(attempt_);
  saved.set_offset(offset_);
  for (const Stream& stream : streams_) stream.Save(saved);
  saved.add_unfinished_lines(finding_);
  series_.Save(saved);
  if (met_damage()) saved.mutable_list()->set_damage(damaged_);
  saved.set_image_digest(software_.image_digest);
  saved.mutable_packages()->insert(software_.packages.begin(), software_.packages.end());
  saved.mutable_built_packages()->insert(software_.built.begin(), software_.built.end());
  unsaved_bytes_ = 0;
  MUSTER_TRY(ReplaceFile(source.checkpoint_path, WithChecksum(saved.SerializeAsString())));
  if (source.on_saved) source.on_saved(source.checkpoint_path);
  return {};
}

size_t Follower::bytes() const {
  // A guess that covers its patterns.
  size_t total = (size_t{32} << 10) + series_.bytes();
  constexpr size_t kPerPackage = 128;
  for (const Stream& stream : streams_) total += stream.bytes();
  return total + kPerPackage * (software_.packages.size() + software_.built.size());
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

#include "nodeagent/supervisor/output.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "common/base/format.h"
#include "common/base/timestamps.h"
#include "joblog/log_file.h"
#include "joblog/log_frames.h"

namespace muster::supervisor {
namespace {

constexpr auto kSpoolRetry = std::chrono::seconds(1);
constexpr auto kCopyRetry = std::chrono::milliseconds(10);
// 4 MB/s. Most of it will be cut out again, and is not worth the disks' and the network's whole time.
constexpr auto kTimePerByteOverQuota = std::chrono::nanoseconds(250);

}  // namespace

Status Output::OpenCopies(const pb::ProcessLaunch& launch, const JobUser& job_user, mode_t umask,
                          const std::function<std::string(const std::string&)>& locate) {
  for (const Channel channel : {kOut, kError}) {
    const std::string& name = channel == kOut ? launch.output() : launch.error();
    if (name.empty()) continue;
    MUSTER_ASSIGN(sources_[channel].copy,
                  OutputFile::Open(job_user, {locate(name), launch.truncate(), umask}));
  }
  prefix_ = launch.output_prefix();

  return {};
}

void Output::Note(std::string_view text) {
  if (spool_.valid()) {
    AppendFrames(WallMicros(), Format("{}muster: {}\n", mid_line_ ? "\n" : "", text), spooled_, unspooled_);
    has_new_note_ = true;
  }
  mid_line_ = false;
}

void Output::AddToCopy(std::string_view text) {
  Copy(sources_[sources_[kError].copy ? kError : kOut].copy, text);
}

Status Output::Open(const std::string& spool_path, uint64_t quota_bytes) {
  quota_bytes_ = quota_bytes;
  MUSTER_ASSIGN(spool_, muster::Open(spool_path, O_WRONLY | O_CREAT));
  return {};
}

Result<Fd> Output::AddPipe(Channel channel) {
  MUSTER_ASSIGN(Pipe pipe, MakePipe());
  fcntl(pipe.read.get(), F_SETFL, O_NONBLOCK);
  sources_[channel].pipe = std::move(pipe.read);
  return std::move(pipe.write);
}

void Output::Watch(std::vector<pollfd>& watched, Clock::time_point& deadline) {
  const Clock::time_point now = Clock::now();
  const auto is_behind = [](const Source& source) { return source.copy && source.copy->is_behind(); };
  if (std::ranges::any_of(sources_, is_behind)) rest_until_ = now + kCopyRetry;
  const bool rests = IsBlocked() || now < rest_until_;
  if (rests || stalled()) deadline = std::min(deadline, stalled() ? now + kSpoolRetry : rest_until_);
  if (std::exchange(has_new_note_, false)) deadline = now;
  const bool waits = rests || IsFarAheadOfReader();
  if (metrics_file_ && !waits && !stalled()) deadline = std::min(deadline, metrics_file_->next_look());
  if (observer_ && !waits && !stalled()) deadline = std::min(deadline, observer_->next_look());
  watched_at_ = watched.size();
  for (const Source& source : sources_) watched.push_back({waits ? -1 : source.pipe.get(), POLLIN, 0});
}

// The quota keeps at least its second half. A process that exits may leave a full pipe beyond this point.
bool Output::IsFarAheadOfReader() const {
  const uint64_t kept = std::max<uint64_t>(quota_bytes_ / kSegmentBytes / 2, 1) * kSegmentBytes;
  return read_offset_ && quota_bytes_ != 0 && size() > *read_offset_ + kept / 2;
}

bool Output::OnPoll(std::span<const pollfd> watched) {
  bool grew = false;
  if (metrics_file_ && !stalled() && Clock::now() >= metrics_file_->next_look()) TakeMetrics(false);
  if (observer_ && !stalled() && Clock::now() >= observer_->next_look()) TakeFindings(false);
  for (const Channel channel : {kOut, kError}) {
    if (watched[watched_at_ + channel].revents != 0 || stalled()) grew |= Pump(channel);
  }
  return grew;
}

void Output::Drain() {
  // More than the largest pipe holds. Only a process outside the replica that was handed the pipe can write
  // on.
  constexpr int kMaxFrames = 1024;

  for (const Channel channel : {kOut, kError}) {
    for (int frames = 0; frames < kMaxFrames && Pump(channel); ++frames) {
    }
  }
  constexpr int kMaxLooks = 64;
  for (int looks = 0; looks < kMaxLooks && metrics_file_ && !stalled() && TakeMetrics(true); ++looks)
    Pump(kOut);
}

bool Output::TakeMetrics(bool is_last) {
  const auto bytes = metrics_file_->Take(is_last);
  if (bytes.ok()) {
    has_last_metrics_ |= is_last;
    AppendFrames(WallMicros(), *bytes, spooled_, unspooled_, LogChannel::kMetricsFile);
    return !bytes->empty();
  }
  // A missing or bad metrics file is reported only on the last read, since the job may still mend it.
  if (!is_last) return false;
  if (!has_last_metrics_ || !IsMissing(bytes)) Note(bytes.error().message);
  metrics_file_.reset();
  return true;
}

void Output::TakeFindings(bool is_last) {
  const Observer::News news = observer_->Take(is_last);
  AppendFrames(WallMicros(), news.lines, spooled_, unspooled_, LogChannel::kFindings);
  if (!news.note.empty()) Note(news.note);
}

void Output::EndObserving() {
  if (observer_) TakeFindings(true);
  observer_.reset();
}

void Output::Take(Channel channel, std::string_view bytes) {
  AppendFrames(WallMicros(), bytes, spooled_, unspooled_,
               channel == kError ? LogChannel::kError : LogChannel::kOutput);
  mid_line_ = !bytes.ends_with('\n');
  if (quota_bytes_ != 0 && spooled_ > quota_bytes_ && !read_offset_)
    rest_until_ = Clock::now() + std::ssize(bytes) * kTimePerByteOverQuota;
  Copy(sources_[channel].copy, bytes);
}

bool Output::Pump(Channel channel) {
  if (Source& source = sources_[channel]; source.pipe.valid() && !IsBlocked()) {
    std::array<char, kMaxFrameData> buffer;
    const ssize_t size = read(source.pipe.get(), buffer.data(), buffer.size());
    // A terminal ends with EIO.
    if (size == 0 || (size < 0 && errno == EIO)) source.pipe.Close();
    if (size > 0) Take(channel, {buffer.data(), static_cast<size_t>(size)});
  }
  if (!stalled() || !WriteAt(spool_.get(), spooled_, unspooled_).ok()) return false;
  (void)EnforceQuota(spool_.get(), spooled_, size(), quota_bytes_);
  spooled_ = size();
  unspooled_.clear();
  return true;
}

bool Output::CloseCopies(Millis patience) {
  if (!lines_.unfinished().empty()) Copy(sources_[kOut].copy, "\n");
  for (Source& source : sources_) {
    if (!source.copy) continue;
    source.copy->Close();
    if (!source.copy->AwaitClosed(patience)) return false;
    DropIfFailed(source.copy);
    source.copy.reset();
  }
  return true;
}

void Output::AbandonCopies() {
  for (Source& source : sources_) {
    if (std::exchange(source.copy, std::nullopt))
      Note("the --output file may lack its end, as its disk does not answer");
  }
}

void Output::DropCopies() {
  for (Source& source : sources_) source.copy.reset();
}

// A file that several processes share gets whole lines.
void Output::Copy(std::optional<OutputFile>& copy, std::string_view bytes) {
  if (!copy) return;
  std::string lines;
  if (!prefix_.empty()) {
    lines_.Feed(bytes, [&](std::string_view line) { lines.append(prefix_).append(line).append("\n"); });
  }
  copy->Write(prefix_.empty() ? bytes : lines);
  DropIfFailed(copy);
}

void Output::DropIfFailed(std::optional<OutputFile>& copy) {
  const std::string failure = copy ? copy->Failure() : "";
  if (failure.empty()) return;
  copy.reset();
  Note("the --output file ends here: " + failure);
}

}  // namespace muster::supervisor

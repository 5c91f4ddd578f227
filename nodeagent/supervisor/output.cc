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
// 4 MB/s. Most of it will be cut out again, and is not worth the disks' and the network's whole time.
constexpr auto kTimePerByteOverQuota = std::chrono::nanoseconds(250);

}  // namespace

Status Output::OpenCopies(const pb::ProcessLaunch& launch,
                          const std::function<std::string(const std::string&)>& locate) {
  for (const Channel channel : {kOut, kError}) {
    const std::string& name = channel == kOut ? launch.output() : launch.error();
    if (name.empty()) continue;
    const std::string path = locate(name);
    MUSTER_TRY(MakeDirs(DirName(path), 0777));
    // Without O_NONBLOCK, a named pipe that nobody reads would stop the supervisor.
    const int flags =
        O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_NOCTTY | (launch.truncate() ? O_TRUNC : 0);
    MUSTER_ASSIGN(sources_[channel].copy, muster::Open(path, flags, 0666));
  }
  prefix_ = launch.output_prefix();
  copy_owner_ = geteuid();
  return {};
}

void Output::Note(std::string_view text) {
  if (spool_.valid()) {
    AppendFrames(WallMicros(), Format("{}muster: {}\n", mid_line_ ? "\n" : "", text), spooled_, unspooled_);
  }
  mid_line_ = false;
}

void Output::AddToCopy(std::string_view text) {
  Fd& copy = sources_[sources_[kError].copy.valid() ? kError : kOut].copy;
  if (copy.valid()) Copy(copy, text);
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
  const bool waits = stalled() || now < rest_until_;
  if (waits) deadline = std::min(deadline, stalled() ? now + kSpoolRetry : rest_until_);
  if (metrics_file_ && !waits) deadline = std::min(deadline, metrics_file_->next_look());
  watched_at_ = watched.size();
  for (const Source& source : sources_) watched.push_back({waits ? -1 : source.pipe.get(), POLLIN, 0});
}

bool Output::OnPoll(std::span<const pollfd> watched) {
  bool grew = false;
  if (metrics_file_ && !stalled() && Clock::now() >= metrics_file_->next_look()) TakeMetrics(false);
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
    AppendFrames(WallMicros(), *bytes, spooled_, unspooled_, LogChannel::kMetricsFile);
    return !bytes->empty();
  }
  // A missing or bad metrics file is reported only on the last read, since the job may still mend it.
  if (!is_last) return false;
  Note(bytes.error().message);
  metrics_file_.reset();
  return true;
}

bool Output::Pump(Channel channel) {
  if (Source& source = sources_[channel]; source.pipe.valid() && !stalled()) {
    std::array<char, kMaxFrameData> buffer;
    const ssize_t size = read(source.pipe.get(), buffer.data(), buffer.size());
    // A terminal ends with EIO.
    if (size == 0 || (size < 0 && errno == EIO)) source.pipe.Close();
    if (size <= 0) return false;
    const std::string_view bytes(buffer.data(), static_cast<size_t>(size));
    AppendFrames(WallMicros(), bytes, spooled_, unspooled_,
                 channel == kError ? LogChannel::kError : LogChannel::kOutput);
    mid_line_ = !bytes.ends_with('\n');
    if (quota_bytes_ != 0 && spooled_ > quota_bytes_) {
      rest_until_ = Clock::now() + size * kTimePerByteOverQuota;
    }
    if (source.copy.valid()) Copy(source.copy, bytes);
  }
  if (!stalled() || !WriteAt(spool_.get(), spooled_, unspooled_).ok()) return false;
  (void)EnforceQuota(spool_.get(), spooled_, size(), quota_bytes_);
  spooled_ = size();
  unspooled_.clear();
  return true;
}

void Output::Finish() {
  if (sources_[kOut].copy.valid() && !lines_.unfinished().empty()) Copy(sources_[kOut].copy, "\n");
  for (Source& source : sources_) source.copy.Close();
}

// A file that several processes share gets whole lines, each write of which O_APPEND keeps in one piece.
void Output::Copy(Fd& copy, std::string_view bytes) {
  std::string lines;
  if (!prefix_.empty()) {
    lines_.Feed(bytes, [&](std::string_view line) { lines.append(prefix_).append(line).append("\n"); });
  }
  // Root's writes would pass the user's disk quota, and keep a file's setuid bit.
  const bool switches = copy_owner_ != geteuid();
  const Status written = switches && seteuid(copy_owner_) != 0
                             ? SystemError("cannot act as the job's user")
                             : WriteAll(copy.get(), prefix_.empty() ? bytes : lines);
  MUSTER_CHECK(!switches || seteuid(0) == 0);
  if (written.ok()) return;
  copy.Close();
  Note("the --output file ends here: " + written.error().message);
}

}  // namespace muster::supervisor

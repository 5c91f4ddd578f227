#include "nodeagent/supervisor/output.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "common/format.h"
#include "common/log_file.h"
#include "common/log_frames.h"
#include "common/timestamps.h"

namespace muster::supervisor {
namespace {

constexpr auto kSpoolRetry = std::chrono::seconds(1);
// 4 MB/s. Most of it will be cut out again, and is not worth the disks' and the network's whole time.
constexpr auto kTimePerByteOverQuota = std::chrono::nanoseconds(250);

}  // namespace

Status Output::OpenCopy(const pb::ProcessLaunch& launch, const std::string& base_dir) {
  const std::string path = Resolve(base_dir, launch.output());
  MUSTER_TRY(MakeDirs(DirName(path), 0777));
  // Without O_NONBLOCK, a named pipe that nobody reads would stop the supervisor.
  MUSTER_ASSIGN(copy_, muster::Open(path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_NOCTTY, 0666));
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

Result<Fd> Output::Open(const std::string& spool_path, uint64_t quota_bytes) {
  quota_bytes_ = quota_bytes;
  MUSTER_ASSIGN(spool_, muster::Open(spool_path, O_WRONLY | O_CREAT));
  MUSTER_ASSIGN(Pipe pipe, MakePipe());
  pipe_ = std::move(pipe.read);
  fcntl(pipe_.get(), F_SETFL, O_NONBLOCK);
  return std::move(pipe.write);
}

int Output::Watch(Clock::time_point& deadline) const {
  const Clock::time_point now = Clock::now();
  if (!stalled() && now >= rest_until_) return pipe_.get();
  deadline = std::min(deadline, stalled() ? now + kSpoolRetry : rest_until_);
  return -1;
}

bool Output::Pump() {
  if (pipe_.valid() && !stalled()) {
    std::array<char, kMaxFrameData> buffer;
    const ssize_t size = read(pipe_.get(), buffer.data(), buffer.size());
    if (size == 0) pipe_.Close();
    if (size <= 0) return false;
    const std::string_view bytes(buffer.data(), static_cast<size_t>(size));
    AppendFrames(WallMicros(), bytes, spooled_, unspooled_);
    mid_line_ = !bytes.ends_with('\n');
    if (quota_bytes_ != 0 && spooled_ > quota_bytes_) {
      rest_until_ = Clock::now() + size * kTimePerByteOverQuota;
    }
    if (copy_.valid()) Copy(bytes);
  }
  if (!stalled() || !WriteAt(spool_.get(), spooled_, unspooled_).ok()) return false;
  (void)EnforceQuota(spool_.get(), spooled_, size(), quota_bytes_);
  spooled_ = size();
  unspooled_.clear();
  return true;
}

void Output::Finish() {
  if (copy_.valid() && !lines_.unfinished().empty()) Copy("\n");
  copy_.Close();
}

// A file that several processes share gets whole lines, each write of which O_APPEND keeps in one piece.
void Output::Copy(std::string_view bytes) {
  std::string lines;
  if (!prefix_.empty()) {
    lines_.Feed(bytes, [&](std::string_view line) { lines.append(prefix_).append(line).append("\n"); });
  }
  // Root's writes would pass the user's disk quota, and keep a file's setuid bit.
  const bool switches = copy_owner_ != geteuid();
  const Status written = switches && seteuid(copy_owner_) != 0
                             ? SystemError("cannot act as the job's user")
                             : WriteAll(copy_.get(), prefix_.empty() ? bytes : lines);
  MUSTER_CHECK(!switches || seteuid(0) == 0);
  if (written.ok()) return;
  copy_.Close();
  Note("the --output file ends here: " + written.error().message);
}

}  // namespace muster::supervisor

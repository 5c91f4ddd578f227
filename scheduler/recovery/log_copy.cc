#include "scheduler/recovery/log_copy.h"

#include <fcntl.h>

#include "common/os/files.h"
#include "joblog/log_file.h"
#include "joblog/log_frames.h"
#include "scheduler/logs/reader.h"

namespace muster::scheduler {

Result<uint64_t> CopyFrames(const std::string& from, const std::string& to, uint64_t begin, uint64_t end) {
  const auto source = Open(from, O_RDONLY);
  if (IsMissing(source)) return begin;
  MUSTER_TRY(source);
  MUSTER_TRY(MakeDirs(DirName(to)));
  MUSTER_ASSIGN(const Fd target, Open(to, O_WRONLY | O_CREAT));
  while (begin < end) {
    MUSTER_ASSIGN(const FrameRun run, ReadFrames(source->get(), begin, kSegmentBytes));
    if (run.frames.empty() || run.offset >= end) break;
    if (const Status written = WriteAt(target.get(), run.offset, run.frames); !written.ok())
      return written.error().At(to);
    begin = run.offset + run.frames.size();
  }
  return begin;
}

Result<bool> MendLog(const std::string& from, const std::string& to, uint64_t size) {
  MUSTER_ASSIGN(const auto before, logs::FindDamage(to, size));
  if (before.empty()) return true;
  for (const auto& [begin, end] : before) MUSTER_TRY(CopyFrames(from, to, begin, end));
  MUSTER_ASSIGN(const auto after, logs::FindDamage(to, size));
  return after.empty();
}

}  // namespace muster::scheduler

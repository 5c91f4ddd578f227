// One process's stdout and stderr, on their way from a pipe to its spool and to the user's own file.
#pragma once

#include <chrono>

#include "common/files.h"
#include "common/log_lines.h"
#include "proto/launch.pb.h"

namespace muster::supervisor {

class Output {
 public:
  using Clock = std::chrono::steady_clock;

  // Returns the end of the pipe that the process writes to.
  Result<Fd> Open(const std::string& spool_path, uint64_t quota_bytes);
  // The user's own file, to be opened as that user. A relative path starts at `base_dir`.
  Status OpenCopy(const pb::ProcessLaunch& launch, const std::string& base_dir);
  // A line of Muster's own, for the spool.
  void Note(std::string_view text);

  // What to poll, or -1. While the spool cannot be written, or output over the quota comes too fast, the
  // process is left to wait, and `deadline` is brought forward to when to look again.
  int Watch(Clock::time_point& deadline) const;
  [[nodiscard]] bool stalled() const { return !unspooled_.empty(); }
  // Moves one frame, or tries the stalled one again. False if the spool did not grow.
  bool Pump();
  // Ends the last line of the user's file.
  void Finish();
  // With anything stalled, so that its loss shows.
  [[nodiscard]] uint64_t size() const { return spooled_ + unspooled_.size(); }

 private:
  void Copy(std::string_view bytes);

  Fd pipe_;
  Fd spool_;
  uint64_t spooled_ = 0;
  std::string unspooled_;
  uint64_t quota_bytes_ = 0;
  Clock::time_point rest_until_;
  bool mid_line_ = false;

  Fd copy_;
  uid_t copy_owner_ = 0;
  std::string prefix_;
  LineAssembler lines_;
};

}  // namespace muster::supervisor

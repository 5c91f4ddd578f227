#pragma once

#include <poll.h>

#include <array>
#include <chrono>
#include <span>
#include <vector>

#include "common/os/files.h"
#include "joblog/log_lines.h"
#include "nodeagent/supervisor/metrics_file.h"
#include "proto/launch.pb.h"

namespace muster::supervisor {

// One process's stdout and stderr, on their way to its spool and to the user's own files.
class Output {
 public:
  using Clock = std::chrono::steady_clock;
  enum Channel { kOut, kError };

  Status Open(const std::string& spool_path, uint64_t quota_bytes);
  // Returns the end of the pipe that the process writes to.
  Result<Fd> AddPipe(Channel channel);
  // In place of a pipe: the master side of its terminal.
  void AddTerminal(Fd terminal) { sources_[kOut].pipe = std::move(terminal); }
  // The user's own files, to be opened as that user. `locate` turns their names into paths.
  Status OpenCopies(const pb::ProcessLaunch& launch,
                    const std::function<std::string(const std::string&)>& locate);
  void Follow(MetricsFile file) { metrics_file_ = std::move(file); }
  // A line of Muster's own, for the spool.
  void Note(std::string_view text);
  // For the user's file that has its standard error.
  void AddToCopy(std::string_view text);

  // Adds what to poll. While the spool cannot be written, or output over the quota comes too fast, the
  // process is left to wait, and `deadline` is brought forward to when to look again.
  void Watch(std::vector<pollfd>& watched, Clock::time_point& deadline);
  // Whether the spool grew.
  bool OnPoll(std::span<const pollfd> watched);
  // Takes what its pipes and its metrics file hold now.
  void Drain();
  [[nodiscard]] bool stalled() const { return !unspooled_.empty(); }
  // Ends the last line of the user's file.
  void Finish();
  // With anything stalled, so that its loss shows.
  [[nodiscard]] uint64_t size() const { return spooled_ + unspooled_.size(); }

 private:
  struct Source {
    Fd pipe;
    Fd copy;
  };

  // Moves one frame, or tries the stalled one again.
  bool Pump(Channel channel);
  // False if the file has nothing new.
  bool TakeMetrics(bool is_last);
  void Copy(Fd& copy, std::string_view bytes);

  std::array<Source, 2> sources_;
  size_t watched_at_ = 0;
  Fd spool_;
  uint64_t spooled_ = 0;
  std::string unspooled_;
  uint64_t quota_bytes_ = 0;
  Clock::time_point rest_until_;
  bool mid_line_ = false;
  uid_t copy_owner_ = 0;
  std::string prefix_;
  LineAssembler lines_;
  std::optional<MetricsFile> metrics_file_;
};

}  // namespace muster::supervisor

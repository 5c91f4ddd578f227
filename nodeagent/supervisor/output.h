// Carries one process's stdout, stderr and metrics file to its spool, and copies the first two to the files
// that the user named, as with --output.
#pragma once

#include <poll.h>

#include <array>
#include <chrono>
#include <span>
#include <vector>

#include "common/os/files.h"
#include "joblog/log_lines.h"
#include "nodeagent/supervisor/metrics_file.h"
#include "nodeagent/supervisor/observer.h"
#include "nodeagent/supervisor/output_file.h"
#include "proto/launch.pb.h"

namespace muster::supervisor {

class Output {
 public:
  using Clock = std::chrono::steady_clock;
  enum Channel { kOut, kError };

  Status Open(const std::string& spool_path, uint64_t quota_bytes);
  // Returns the end of the pipe that the process writes to.
  Result<Fd> AddPipe(Channel channel);
  // In place of a new pipe: reads from the master side of a terminal, or from a pipe that a process has
  // already.
  void ReadFrom(Fd source) { sources_[kOut].pipe = std::move(source); }
  // Opens the user's output and error files. `locate` turns the files' names into paths.
  Status OpenCopies(const pb::ProcessLaunch& launch, const JobUser& job_user, mode_t umask,
                    const std::function<std::string(const std::string&)>& locate);
  // From the first call on, the process waits whenever the quota would otherwise cut out output from beyond
  // `offset` of the spool. Nullopt ends that.
  void SetReadOffset(std::optional<uint64_t> offset) { read_offset_ = offset; }
  [[nodiscard]] std::optional<uint64_t> read_offset() const { return read_offset_; }
  void Follow(MetricsFile file) { metrics_file_ = std::move(file); }
  void Follow(Observer observer) { observer_ = std::move(observer); }
  // Takes the observer's last findings. Call it before the last Drain.
  void EndObserving();
  // Queues the line "muster: TEXT" for the spool.
  void Note(std::string_view text);
  // Writes `text` to the user's file that gets the process's stderr, if there is one.
  void AddToCopy(std::string_view text);

  // Appends the descriptors to poll. While the spool cannot be written, a reader or the user's file lags, or
  // output over the quota comes too fast, the pipes are not read, so the process has to wait. `deadline` is
  // then brought forward to the next retry.
  void Watch(std::vector<pollfd>& watched, Clock::time_point& deadline);
  // Handles the result of the poll that Watch prepared. Returns whether the spool grew.
  bool OnPoll(std::span<const pollfd> watched);
  // Spools what the pipes and the metrics file hold now, for a process that is ending.
  void Drain();
  // Whether output is waiting to be written to the spool, as on a full disk.
  [[nodiscard]] bool stalled() const { return !unspooled_.empty(); }
  // From now on, the process waits for a full disk only when kBacklogBytes of its output are in memory.
  void AllowBacklog() { allows_backlog_ = true; }
  static constexpr size_t kBacklogBytes = size_t{8} << 20;
  // Ends an unfinished last line in the user's output file, and closes the user's files. Returns false if
  // that is not done within `patience`; it may then be called again.
  bool CloseCopies(Millis patience);
  // Gives up on the user's files that are not closed yet, and says so in the log.
  void AbandonCopies();
  // Writes no more to the user's files, which a later attempt has taken over.
  void DropCopies();
  // The spool's size in bytes, including stalled output, so that a loss of that output shows.
  [[nodiscard]] uint64_t size() const { return spooled_ + unspooled_.size(); }

 private:
  struct Source {
    Fd pipe;
    std::optional<OutputFile> copy;
  };

  // Moves one read of the pipe to the spool, or retries the stalled write. Returns whether the spool grew.
  bool Pump(Channel channel);
  // False if the file has nothing new.
  bool TakeMetrics(bool is_last);
  void TakeFindings(bool is_last);
  void Copy(std::optional<OutputFile>& copy, std::string_view bytes);
  void Take(Channel channel, std::string_view bytes);
  void DropIfFailed(std::optional<OutputFile>& copy);
  [[nodiscard]] bool IsFarAheadOfReader() const;
  [[nodiscard]] bool IsBlocked() const { return unspooled_.size() > (allows_backlog_ ? kBacklogBytes : 0); }

  std::array<Source, 2> sources_;
  size_t watched_at_ = 0;
  Fd spool_;
  uint64_t spooled_ = 0;
  std::string unspooled_;
  uint64_t quota_bytes_ = 0;
  Clock::time_point rest_until_;
  bool mid_line_ = false;
  // No write of it has been tried yet.
  bool has_new_note_ = false;
  bool allows_backlog_ = false;
  std::optional<uint64_t> read_offset_;
  std::string prefix_;
  LineAssembler lines_;
  std::optional<MetricsFile> metrics_file_;
  std::optional<Observer> observer_;
  // The file has been read since the process ended, so it is no fault if it goes away.
  bool has_last_metrics_ = false;
};

}  // namespace muster::supervisor

// Reads a job's log page by page and, when following, attempt after attempt.
#pragma once

#include <deque>
#include <optional>

#include "apiclient/client.h"
#include "client/render/log_printer.h"

namespace muster::cli {

// Trims `page` to each process's last `lines` lines.
void KeepLastLines(pb::ReadLogsResponse& page, uint32_t lines);

class LogReader {
 public:
  // How much to read: what has been logged so far, or on until the attempt or the job ends.
  enum class Reach {
    kSoFar,
    kToEndOfAttempt,
    kToEndOfJob,
  };

  LogReader(client::Client& client, LogPrinter& printer, pb::ReadLogsRequest request, Reach reach)
      : client_(client), printer_(printer), request_(std::move(request)), reach_(reach) {}

  // Reads and prints the log. Returns false if `deadline` passes first. After kInterrupted, calling it again
  // loses nothing.
  Result<bool> Read(client::Deadline deadline);
  // Whether any page read so far has listed a process.
  [[nodiscard]] bool found_streams() const { return found_streams_; }

 private:
  Result<pb::ReadLogsResponse> ReadPage(client::Deadline deadline);
  void ShowEvents(const pb::ReadLogsResponse& page);
  // Moves the request on to the next attempt. Returns false if reading ends with this attempt.
  bool FinishAttempt(const pb::ReadLogsResponse& page);

  client::Client& client_;
  LogPrinter& printer_;
  pb::ReadLogsRequest request_;
  Reach reach_;
  // With `tail` in the request: the pieces read so far, from which the last lines will be taken.
  pb::ReadLogsResponse backlog_;
  std::string trouble_;
  bool found_streams_ = false;
};

// Like LogReader, but also for an array, whose elements it reads one after the other.
class JobLogReader {
 public:
  JobLogReader(client::Client& client, LogPrinter& printer, const pb::Job& job, pb::ReadLogsRequest request,
               LogReader::Reach reach);

  Result<bool> Read(client::Deadline deadline);
  [[nodiscard]] bool found_streams() const { return found_streams_; }

 private:
  Result<bool> ReadNext(client::Deadline deadline);

  client::Client& client_;
  LogPrinter& printer_;
  pb::ReadLogsRequest request_;
  LogReader::Reach reach_;
  // The array's id, or empty if the job is not an array.
  std::string array_;
  // The ids of the jobs still to be read, with the current job first.
  std::deque<std::string> jobs_;
  std::optional<LogReader> reader_;
  // The elements so far that have expired or been removed.
  std::vector<uint32_t> gone_;
  bool found_streams_ = false;
};

}  // namespace muster::cli

// Reads a job's log page by page and, when following, attempt after attempt.
#pragma once

#include <deque>
#include <optional>

#include "apiclient/client.h"
#include "client/render/log_printer.h"

namespace muster::cli {

// Drops all before each process's last `lines` lines.
void KeepLastLines(pb::ReadLogsResponse& page, uint32_t lines);

class LogReader {
 public:
  enum class Reach {
    kSoFar,
    kToEndOfAttempt,
    kToEndOfJob,
  };

  LogReader(client::Client& client, LogPrinter& printer, pb::ReadLogsRequest request, Reach reach)
      : client_(client), printer_(printer), request_(std::move(request)), reach_(reach) {}

  // False at the deadline. After kInterrupted, it can be called again and loses nothing.
  Result<bool> Read(client::Deadline deadline);
  // Whether the job has had any process at all.
  [[nodiscard]] bool found_streams() const { return found_streams_; }

 private:
  Result<pb::ReadLogsResponse> ReadPage(client::Deadline deadline);
  void ShowEvents(const pb::ReadLogsResponse& page);
  // False if there is no attempt to go on with.
  bool FinishAttempt(const pb::ReadLogsResponse& page);

  client::Client& client_;
  LogPrinter& printer_;
  pb::ReadLogsRequest request_;
  Reach reach_;
  // The pages from which the tail is yet to be cut.
  pb::ReadLogsResponse backlog_;
  std::string trouble_;
  bool found_streams_ = false;
};

// The same for any job: an array's elements are read one after the other.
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
  // Of an array, else empty.
  std::string array_;
  std::deque<std::string> jobs_;
  std::optional<LogReader> reader_;
  bool found_streams_ = false;
};

}  // namespace muster::cli

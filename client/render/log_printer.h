// Prints the output of a job's processes, which arrives in pieces, as lines with a prefix for each process.
// While following on a terminal, each process's unfinished line, such as a progress bar, is redrawn at the
// bottom; those are the "live lines".
#pragma once

#include <regex.h>
#include <unistd.h>

#include <map>
#include <memory>

#include "common/base/units.h"
#include "joblog/log_lines.h"
#include "proto/api.pb.h"

namespace muster::cli {

// Compiles a POSIX extended regular expression, for LogPrinter::Options::pattern.
Result<std::shared_ptr<regex_t>> CompilePattern(const std::string& pattern);

class LogPrinter {
 public:
  enum class Form { kLines, kRaw, kJson };
  struct Options {
    int fd = STDOUT_FILENO;
    Form form = Form::kLines;
    bool follow = false;
    bool timestamps = false;
    // If set, only matching lines are printed. Form::kRaw ignores it.
    std::shared_ptr<regex_t> pattern = {};
  };

  explicit LogPrinter(Options options);

  void Show(const pb::ReadLogsResponse& page);
  // Prints any unfinished lines, and forgets the attempt's processes.
  void EndAttempt();
  // Ends the attempt, and labels the lines that follow with `id`, an element of an array.
  void StartElement(std::string id);
  // Ends the attempt, and closes the JSON array if there is one. Call it last.
  void Finish();
  // Erases the live lines. Call it before anything else writes to the terminal. The next Show draws them
  // again.
  void HideLiveLines();

 private:
  struct Stream {
    pb::LogStream about;
    LineAssembler lines;
    google::protobuf::Timestamp time;
    // When a line of this process was last printed, on the monotonic clock.
    Millis shown_at{};
    // For Form::kRaw: the start of a line, which waits for its end.
    std::string held = {};
  };

  [[nodiscard]] std::string Prefix(const Stream& stream) const;
  [[nodiscard]] bool Passes(std::string_view line) const;
  void AddLine(Stream& stream, std::string_view line);
  void AddRaw(Stream& stream, std::string_view bytes);
  void AddLiveLines();
  void EraseLiveLines();
  void Flush();

  Options options_;
  bool colour_;
  bool live_;
  uint32_t attempt_ = 0;
  std::string element_;
  std::map<uint32_t, Stream> streams_;
  std::string out_;
  size_t live_rows_ = 0;
  bool any_line_ = false;
};

}  // namespace muster::cli

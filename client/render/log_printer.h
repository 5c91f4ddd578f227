// From pieces of several processes' output to prefixed lines. While following on a terminal, each
// process's unfinished line, such as a progress bar, stays live at the bottom.
#pragma once

#include <regex.h>
#include <unistd.h>

#include <map>
#include <memory>

#include "common/base/units.h"
#include "joblog/log_lines.h"
#include "proto/api.pb.h"

namespace muster::cli {

// A POSIX extended regular expression.
Result<std::shared_ptr<regex_t>> CompilePattern(const std::string& pattern);

class LogPrinter {
 public:
  enum class Form { kLines, kRaw, kJson };
  struct Options {
    int fd = STDOUT_FILENO;
    Form form = Form::kLines;
    bool follow = false;
    bool timestamps = false;
    std::shared_ptr<regex_t> pattern = {};
  };

  explicit LogPrinter(Options options);

  void Show(const pb::ReadLogsResponse& page);
  // Prints what is unfinished, and forgets the attempt's processes.
  void EndAttempt();
  // The lines from now on are this element's, and say so.
  void StartElement(std::string id);
  void Finish();
  // Call it before anything else writes to the terminal. The next Show draws them again.
  void HideLiveLines();

 private:
  struct Stream {
    pb::LogStream about;
    LineAssembler lines;
    google::protobuf::Timestamp time;
    // When it last had a line printed.
    Millis shown_at{};
  };

  [[nodiscard]] std::string Prefix(const Stream& stream) const;
  [[nodiscard]] bool Passes(std::string_view line) const;
  void AddLine(Stream& stream, std::string_view line);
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

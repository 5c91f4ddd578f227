#include "client/render/log_printer.h"

#include <sys/ioctl.h>

#include <array>

#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/net/event_loop.h"
#include "common/os/process.h"
#include "common/proto/json.h"
#include "proto/cli.pb.h"

namespace muster::cli {
namespace {

// Where a bar cannot be redrawn, as in a CI log, its state is printed this often.
constexpr Millis kBarInterval = std::chrono::seconds(30);

}  // namespace

Result<std::shared_ptr<regex_t>> CompilePattern(const std::string& pattern) {
  auto compiled = std::make_unique<regex_t>();
  if (const int failure = regcomp(compiled.get(), pattern.c_str(), REG_EXTENDED | REG_NOSUB); failure != 0) {
    std::array<char, 200> text{};
    regerror(failure, compiled.get(), text.data(), text.size());
    return Invalid(Format("{} is not a pattern: {}", Quoted(pattern), text.data()),
                   "write it as for grep -E");
  }
  return std::shared_ptr<regex_t>(compiled.release(), [](regex_t* regex) {
    regfree(regex);
    delete regex;
  });
}

LogPrinter::LogPrinter(Options options)
    : options_(std::move(options)),
      colour_(options_.form == Form::kLines && UsesColour(options_.fd)),
      live_(options_.form == Form::kLines && options_.follow && isatty(options_.fd) == 1 &&
            GetEnv("TERM") != "dumb") {}

void LogPrinter::Show(const pb::ReadLogsResponse& page) {
  const Millis now = net::MonotonicNow();
  attempt_ = page.attempt();
  for (const pb::LogStream& about : page.streams()) {
    streams_.try_emplace(about.rank(), Stream{.about = about, .shown_at = now});
  }
  EraseLiveLines();
  for (const pb::LogPiece& piece : page.pieces()) {
    Stream& stream = streams_[piece.rank()];
    if (options_.form == Form::kRaw) {
      AddRaw(stream, piece.data());
      continue;
    }
    stream.time = piece.time();
    stream.lines.Feed(piece.data(), [&](std::string_view line) {
      AddLine(stream, line);
      stream.shown_at = now;
    });
    if (options_.follow && !live_ && stream.lines.is_bar() && now - stream.shown_at > kBarInterval) {
      AddLine(stream, WholeCharacters(stream.lines.unfinished()));
      stream.shown_at = now;
    }
  }
  if (live_) AddLiveLines();
  Flush();
}

void LogPrinter::EndAttempt() {
  EraseLiveLines();
  for (auto& [rank, stream] : streams_) {
    if (!stream.lines.unfinished().empty()) AddLine(stream, stream.lines.unfinished());
    out_ += stream.held;
  }
  streams_.clear();
  Flush();
}

void LogPrinter::StartElement(std::string id) {
  EndAttempt();
  element_ = std::move(id);
}

void LogPrinter::Finish() {
  EndAttempt();
  if (options_.form == Form::kJson && !options_.follow) Write(options_.fd, any_line_ ? "\n]\n" : "[]\n");
}

void LogPrinter::HideLiveLines() {
  EraseLiveLines();
  Flush();
}

std::string LogPrinter::Prefix(const Stream& stream) const {
  const std::string label =
      "[" + (element_.empty() ? "" : element_ + " ") + Printable(stream.about.label()) + "]";
  // Green, yellow, blue, magenta and cyan: red is for errors.
  const std::string shown =
      colour_ ? Format("\033[{}m{}\033[0m", 32 + stream.about.rank() % 5, label) : label;
  return (options_.timestamps ? FormatUtc(stream.time) + " " : "") + shown + " ";
}

bool LogPrinter::Passes(std::string_view line) const {
  return !options_.pattern ||
         regexec(options_.pattern.get(), CleanLine(line, Colour::kDrop).c_str(), 0, nullptr, 0) == 0;
}

void LogPrinter::AddLine(Stream& stream, std::string_view line) {
  if (!Passes(line)) return;
  const std::string text = CleanLine(line, colour_ ? Colour::kKeep : Colour::kDrop);
  if (options_.form == Form::kLines) {
    out_ += Prefix(stream) + text + "\n";
    return;
  }
  pb::LogLine record;
  *record.mutable_time() = stream.time;
  record.set_attempt(attempt_);
  if (!element_.empty()) record.set_job(element_);
  record.set_replica(stream.about.replica());
  record.set_rank(stream.about.rank());
  record.set_text(text);
  // An array must end before it can be read, so a follower gets one object a line instead.
  if (!options_.follow) out_ += std::exchange(any_line_, true) ? ",\n  " : "[\n  ";
  out_ += ToJson(record, JsonStyle::kOneLine) + (options_.follow ? "\n" : "");
}

// One process's bytes must not land in the middle of another's line.
void LogPrinter::AddRaw(Stream& stream, std::string_view bytes) {
  constexpr size_t kMostHeld = size_t{1} << 20;
  const bool passes_all = streams_.size() == 1 || stream.held.size() > kMostHeld;
  const size_t whole = passes_all ? bytes.size() : bytes.find_last_of("\r\n") + 1;
  if (whole > 0) out_.append(std::exchange(stream.held, {})).append(bytes.substr(0, whole));
  stream.held += bytes.substr(whole);
}

void LogPrinter::AddLiveLines() {
  constexpr size_t kWidest = 1000;
  winsize window{};
  ioctl(options_.fd, TIOCGWINSZ, &window);
  const size_t most = window.ws_row > 1 ? window.ws_row - 1 : 23;
  for (const auto& [rank, stream] : streams_) {
    const std::string_view line =
        WholeCharacters(std::string_view(stream.lines.unfinished()).substr(0, 4 * kWidest));
    if (line.empty() || live_rows_ == most || !Passes(line)) continue;
    // With wrapping off, a line takes one row however wide it is.
    out_ += "\033[?7l" + Prefix(stream) + CleanLine(line, Colour::kDrop) + "\033[?7h\n";
    ++live_rows_;
  }
}

void LogPrinter::EraseLiveLines() {
  if (live_rows_ > 0) out_ += Format("\r\033[{}A\033[J", std::exchange(live_rows_, 0));
}

void LogPrinter::Flush() { Write(options_.fd, std::exchange(out_, {})); }

}  // namespace muster::cli

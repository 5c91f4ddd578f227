#include "client/term/terminal.h"

#include <termios.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/net/event_loop.h"
#include "common/os/process.h"

namespace muster::cli {

void Write(int fd, std::string_view bytes) {
  const Status written = WriteAll(fd, bytes);
  if (written.ok() || fd == STDERR_FILENO) return;
  if (errno == EPIPE) _exit(128 + SIGPIPE);
  (void)WriteAll(STDERR_FILENO, "error: standard output: " + written.error().message + "\n");
  _exit(1);
}

void Print(std::string_view bytes) { Write(STDOUT_FILENO, bytes); }

namespace {

std::string& Prefix() {
  static std::string prefix;
  return prefix;
}

}  // namespace

void SetProgramName(std::string_view name) { Prefix() = Format("{}: ", name); }

void Note(std::string_view text) { Write(STDERR_FILENO, Prefix() + Printable(text) + "\n"); }

void Warn(std::string_view text) {
  Write(STDERR_FILENO,
        Prefix() + Format("{} {}\n", Styled(STDERR_FILENO, Style::kBusy, "warning:"), Printable(text)));
}

void Report(const Error& error) {
  std::string text =
      Prefix() + Format("{} {}\n", Styled(STDERR_FILENO, Style::kBad, "error:"), Printable(error.message));
  if (!error.hint.empty()) {
    text += Prefix() + Format("{} {}\n", Styled(STDERR_FILENO, Style::kBold, "hint:"), Printable(error.hint));
  }
  Write(STDERR_FILENO, text);
}

ProgressLine::ProgressLine(std::string activity)
    : activity_(std::move(activity)), next_(net::MonotonicNow() + std::chrono::seconds(1)) {}

ProgressLine::~ProgressLine() {
  if (drawn_) Write(STDERR_FILENO, "\r\033[K");
}

std::function<void(uint64_t, uint64_t)> ProgressLine::meter() {
  return [this](uint64_t done, uint64_t total) {
    if (net::MonotonicNow() < next_) return;
    drawn_ = isatty(STDERR_FILENO) == 1 && GetEnv("TERM") != "dumb";
    next_ = net::MonotonicNow() + (drawn_ ? Millis(200) : Millis(10'000));
    const std::string line = Format("{}: {} of {}", activity_, FormatBytes(done), FormatBytes(total));
    Write(STDERR_FILENO, drawn_ ? "\r" + line + "\033[K" : line + "\n");
  };
}

Result<std::string> ReadHidden(std::string_view prompt, size_t limit) {
  termios usual{};
  if (tcgetattr(STDIN_FILENO, &usual) != 0) return ReadAll(STDIN_FILENO, limit);
  // Ctrl-C ends the line instead of the program, which must first put the terminal right.
  termios hidden = usual;
  hidden.c_lflag &= ~(ECHO | ISIG);
  hidden.c_cc[VEOL] = usual.c_cc[VINTR];
  tcsetattr(STDIN_FILENO, TCSANOW, &hidden);
  Write(STDERR_FILENO, prompt);
  std::string line(limit, '\0');
  line.resize(std::max<ssize_t>(read(STDIN_FILENO, line.data(), line.size()), 0));
  tcsetattr(STDIN_FILENO, TCSAFLUSH, &usual);
  Write(STDERR_FILENO, "\n");
  if (!line.ends_with('\n')) return Error{ErrorCode::kInterrupted, "interrupted"};
  return line;
}

bool UsesColour(int fd) {
  static const bool wanted = GetEnv("NO_COLOR").empty() && GetEnv("TERM") != "dumb";
  static const std::array<bool, 2> terminal = {isatty(STDOUT_FILENO) == 1, isatty(STDERR_FILENO) == 1};
  return wanted && (fd == STDOUT_FILENO ? terminal[0] : terminal[1]);
}

std::string Styled(int fd, Style style, std::string_view text) {
  constexpr std::array kCodes = {"", "1", "2", "32", "31", "33"};
  if (style == Style::kPlain || !UsesColour(fd)) return std::string(text);
  return Format("\033[{}m{}\033[0m", kCodes.at(static_cast<size_t>(style)), text);
}

Table::Table(const std::vector<std::string>& headings) {
  std::vector<Cell> row;
  row.reserve(headings.size());
  for (const std::string& heading : headings) row.emplace_back(heading, Style::kBold);
  if (!row.empty()) Add(row);
}

void Table::Add(std::span<const Cell> row) {
  while (!row.empty() && row.back().text.empty()) row = row.first(row.size() - 1);
  widths_.resize(std::max(widths_.size(), row.size()));
  for (size_t column = 0; column < row.size(); ++column) {
    const std::string text = Printable(row[column].text);
    const size_t width = Width(text);
    widths_[column] = std::max(widths_[column], width);
    texts_ += row[column].style == Style::kPlain ? text : Styled(STDOUT_FILENO, row[column].style, text);
    cells_.push_back({texts_.size(), width});
  }
  row_ends_.push_back(cells_.size());
}

std::string Table::Text(std::string_view indent) const {
  std::string text;
  size_t cell = 0;
  size_t start = 0;
  for (const size_t row_end : row_ends_) {
    text += indent;
    for (size_t column = 0; cell < row_end; ++cell, ++column) {
      text.append(texts_, start, cells_[cell].end - start);
      start = cells_[cell].end;
      if (cell + 1 < row_end) text.append(widths_[column] - cells_[cell].width + 2, ' ');
    }
    text += '\n';
  }
  return text;
}

}  // namespace muster::cli

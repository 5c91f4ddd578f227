// Text for people: data on stdout, all else on stderr, colour only on a terminal.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "common/base/units.h"

namespace muster::cli {

// Print writes to stdout. If a write to anything but stderr fails, both functions exit the process: quietly
// on a broken pipe, else with a message.
void Write(int fd, std::string_view bytes);
void Print(std::string_view bytes);

// Makes each later note, warning and error start with "`name`: ".
void SetProgramName(std::string_view name);
// Note, Warn and Report write to stderr, with control characters escaped. Report adds a line for the error's
// hint.
void Note(std::string_view text);
void Warn(std::string_view text);
void Report(const Error& error);

// Shows a long transfer's progress on stderr: as one redrawn line on a terminal, else as a line every 10 s.
// Shows nothing in the first second.
class ProgressLine {
 public:
  explicit ProgressLine(std::string activity);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  // A callback that takes the bytes done and the bytes in all. It must not outlive this object.
  std::function<void(uint64_t, uint64_t)> meter();

 private:
  std::string activity_;
  Millis next_;
  bool drawn_ = false;
};

// Reads a secret. On a terminal, shows `prompt` and reads one line, newline included, without echo. Otherwise
// reads all of standard input. `limit` is in bytes.
Result<std::string> ReadHidden(std::string_view prompt, size_t limit);

enum class Style { kPlain, kBold, kDim, kGood, kBad, kBusy };

bool UsesColour(int fd);
// `text` with the escape codes for `style` if UsesColour(fd), else unchanged.
std::string Styled(int fd, Style style, std::string_view text);

// Aligned columns for stdout. Escapes control characters in the cells.
class Table {
 public:
  struct Cell {
    Cell(std::string content, Style look = Style::kPlain) : text(std::move(content)), style(look) {}
    Cell(const char* content) : Cell(std::string(content)) {}

    std::string text;
    Style style;
  };

  // With no headings there is no heading row.
  explicit Table(const std::vector<std::string>& headings = {});

  void Add(std::span<const Cell> row);
  void Add(std::initializer_list<Cell> row) { Add(std::span(row.begin(), row.size())); }
  [[nodiscard]] std::string Text(std::string_view indent = "") const;

 private:
  // Where a cell's text ends in `texts_`, and its width in characters.
  struct Extent {
    size_t end;
    size_t width;
  };

  // All cells' texts in one string, since there may be a million cells.
  std::string texts_;
  std::vector<Extent> cells_;
  std::vector<size_t> row_ends_;
  std::vector<size_t> widths_;
};

}  // namespace muster::cli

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

// These exit quietly if the reader has gone.
void Write(int fd, std::string_view bytes);
void Print(std::string_view bytes);

// From now on, it starts each note, warning and error.
void SetProgramName(std::string_view name);
// One line each, made printable.
void Note(std::string_view text);
void Warn(std::string_view text);
void Report(const Error& error);

// For a long transfer: one live line on a terminal, else a line now and then. Silent if it is quick.
class ProgressLine {
 public:
  explicit ProgressLine(std::string activity);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  std::function<void(uint64_t, uint64_t)> meter();

 private:
  std::string activity_;
  Millis next_;
  bool drawn_ = false;
};

// All of standard input; on a terminal, one line that is not echoed.
Result<std::string> ReadHidden(std::string_view prompt, size_t limit);

enum class Style { kPlain, kBold, kDim, kGood, kBad, kBusy };

bool UsesColour(int fd);
std::string Styled(int fd, Style style, std::string_view text);

// For stdout. It makes its cells printable.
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
  struct Extent {
    size_t end;
    size_t width;
  };

  // All cells' texts in one, as there may be a million.
  std::string texts_;
  std::vector<Extent> cells_;
  std::vector<size_t> row_ends_;
  std::vector<size_t> widths_;
};

}  // namespace muster::cli

// Text for people: data on stdout, all else on stderr, colour only on a terminal.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/result.h"

namespace muster::cli {

// These exit quietly if the reader has gone.
void Write(int fd, std::string_view bytes);
void Print(std::string_view bytes);

// One line each, made printable.
void Note(std::string_view text);
void Warn(std::string_view text);
void Report(const Error& error);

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

  void Add(std::vector<Cell> row);
  [[nodiscard]] std::string Text(std::string_view indent = "") const;

 private:
  std::vector<std::vector<Cell>> rows_;
};

}  // namespace muster::cli

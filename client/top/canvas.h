// Lines of styled text for `muster top`, and their layout, independent of curses.
#pragma once

#include <string>
#include <vector>

namespace muster::top {

enum class Tone { kPlain, kBold, kDim, kGood, kWarn, kBad, kOdd, kLive };

struct Span {
  Span(std::string content, Tone look = Tone::kPlain) : text(std::move(content)), tone(look) {}
  Span(const char* content) : Span(std::string(content)) {}

  std::string text;
  Tone tone;
};

struct Line {
  std::vector<Span> spans = {};
  bool inverse = false;
};
using Lines = std::vector<Line>;

struct Size {
  int rows = 24;
  int columns = 80;
};

// Sets the locale; call it before anything else here. Returns false if the locale is not UTF-8, in which case
// characters outside ASCII are shown as "?".
bool InitLocale();
bool HasUnicode();

// `line` made printable, and cut or padded to exactly `columns` columns.
Line Fit(const Line& line, int columns);
int WidthOf(const Line& line);
Lines Wrap(const Span& span, int columns);

struct Column {
  std::string heading;
  // Cells wider than this many columns are cut.
  int most = 1000;
  bool right = false;
  // The column is left out if the screen has fewer columns than this.
  int from_columns = 0;
};
// Lays out a table for a screen of `width` columns. The first line has the headings. The last column is
// neither padded nor cut.
Lines Tabulate(const std::vector<Column>& columns, const std::vector<std::vector<Line>>& rows, int width);

}  // namespace muster::top

// Lines of styled text, whatever is to show them.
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

// Call it first. False if the user's locale has no Unicode; all but ASCII is then shown as "?".
bool ChooseAlphabet();
bool HasUnicode();

// Printable, and cut or padded to exactly so many columns.
Line Fit(const Line& line, int columns);
int WidthOf(const Line& line);
Lines Wrap(const Span& span, int columns);

struct Column {
  std::string heading;
  int most = 1000;
  bool right = false;
  // It is left out of a narrower screen.
  int from_columns = 0;
};
// The headings come first. The last column is not padded.
Lines Tabulate(const std::vector<Column>& columns, const std::vector<std::vector<Line>>& rows, int width);

}  // namespace muster::top

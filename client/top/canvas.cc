#include "client/top/canvas.h"

#include <langinfo.h>

#include <algorithm>
#include <clocale>
#include <cwchar>

#include "common/base/text.h"

namespace muster::top {
namespace {

bool has_unicode = false;

// It takes the first character from printable `text`, and gives what to show and its width.
std::pair<std::string_view, int> TakeCharacter(std::string_view& text) {
  const std::string_view character = text.substr(0, std::max<size_t>(Utf8Length(text), 1));
  text.remove_prefix(character.size());
  if (character.size() == 1) return {character, 1};
  wchar_t wide = 0;
  std::mbstate_t state{};
  const bool is_known =
      has_unicode && std::mbrtowc(&wide, character.data(), character.size(), &state) == character.size();
  const int width = is_known ? wcwidth(wide) : -1;
  return width < 0 ? std::pair(std::string_view("?"), 1) : std::pair(character, width);
}

}  // namespace

bool InitLocale() {
  // A locale that this host lacks is common over SSH, and nearly always one of UTF-8.
  if (std::setlocale(LC_CTYPE, "") == nullptr) std::setlocale(LC_CTYPE, "C.UTF-8");
  has_unicode = std::string_view(nl_langinfo(CODESET)) == "UTF-8";
  return has_unicode;
}

bool HasUnicode() { return has_unicode; }

int WidthOf(const Line& line) {
  int width = 0;
  for (const Span& span : line.spans) {
    const std::string safe = Printable(span.text);
    for (std::string_view rest = safe; !rest.empty();) width += TakeCharacter(rest).second;
  }
  return width;
}

Line Fit(const Line& line, int columns) {
  const bool is_cut = WidthOf(line) > columns;
  Line fitted{.inverse = line.inverse};
  int room = is_cut ? columns - 1 : columns;
  for (const Span& span : line.spans) {
    std::string& shown = fitted.spans.emplace_back("", span.tone).text;
    const std::string safe = Printable(span.text);
    for (std::string_view rest = safe; !rest.empty();) {
      const auto [character, width] = TakeCharacter(rest);
      if (width > room) {
        if (columns > 0) shown += (has_unicode ? "…" : "~") + std::string(room, ' ');
        return fitted;
      }
      shown += character;
      room -= width;
    }
  }
  fitted.spans.emplace_back(std::string(std::max(room, 0), ' '));
  return fitted;
}

Lines Wrap(const Span& span, int columns) {
  Lines lines(1);
  for (const std::string_view text : Split(span.text, ' ')) {
    const Span word(std::string(text) + " ", span.tone);
    if (!lines.back().spans.empty() && WidthOf(lines.back()) + WidthOf({{word}}) > columns)
      lines.emplace_back();
    lines.back().spans.push_back(word);
  }
  return lines;
}

Lines Tabulate(const std::vector<Column>& columns, const std::vector<std::vector<Line>>& rows, int width) {
  Lines lines(rows.size() + 1);
  for (size_t at = 0; at < columns.size(); ++at) {
    const Column& column = columns[at];
    if (width < column.from_columns) continue;
    const Line heading{{Span(column.heading, Tone::kBold)}};
    int widest = WidthOf(heading);
    for (const std::vector<Line>& row : rows)
      widest = std::max(widest, std::min(WidthOf(row[at]), column.most));
    for (size_t row = 0; row < lines.size(); ++row) {
      Line cell = row == 0 ? heading : rows[row - 1][at];
      if (column.right)
        cell.spans.insert(cell.spans.begin(), std::string(std::max(widest - WidthOf(cell), 0), ' '));
      std::vector<Span>& spans = lines[row].spans;
      spans.emplace_back(at == 0 ? " " : "  ");
      std::ranges::move(at + 1 == columns.size() ? cell.spans : Fit(cell, widest).spans,
                        std::back_inserter(spans));
    }
  }
  return lines;
}

}  // namespace muster::top

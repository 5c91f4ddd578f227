#include "joblog/log_lines.h"

#include <algorithm>

#include "common/base/text.h"

namespace muster {
namespace {

constexpr char kEscape = '\x1b';

// The length of the escape sequence that starts `text`.
size_t EscapeLength(std::string_view text) {
  if (text.size() < 2) return 1;
  size_t end = 2;
  const auto skip = [&](char low, char high) {
    while (end < text.size() && text[end] >= low && text[end] <= high) ++end;
  };
  if (text[1] == '[') {
    skip(' ', '?');
  } else if (text[1] == ']') {
    // Titles and links run to a bell or to ESC backslash.
    end = text.find_first_of("\a\x1b", 2);
    if (end == std::string_view::npos) return 2;
    return text[end] == '\a' ? end + 1 : end;
  } else {
    end = 1;
    skip(' ', '/');
  }
  return end < text.size() && text[end] >= '0' && text[end] <= '~' ? end + 1 : end;
}

bool SetsColour(std::string_view sequence) {
  return sequence.starts_with("\x1b[") && sequence.ends_with('m') &&
         sequence.find_first_not_of("0123456789;:", 2) == sequence.size() - 1;
}

}  // namespace

void LineAssembler::Feed(std::string_view bytes, const std::function<void(std::string_view)>& on_line) {
  while (!bytes.empty()) {
    const auto end = std::ranges::find_if(bytes, [](char c) { return c == '\n' || c == '\r'; });
    const std::string_view text(bytes.begin(), end);
    if (!text.empty() && returned_) {
      line_.clear();
      returned_ = false;
    }
    line_ += text;
    while (line_.size() > kMaxLineBytes) {
      const std::string_view part = WholeCharacters(std::string_view(line_).substr(0, kMaxLineBytes));
      on_line(part);
      line_.erase(0, part.size());
    }
    if (end == bytes.end()) return;
    returned_ = is_bar_ = *end == '\r';
    if (*end == '\n') {
      on_line(line_);
      line_.clear();
    }
    bytes.remove_prefix(text.size() + 1);
  }
}

std::string CleanLine(std::string_view line, Colour colour) {
  std::string clean;
  clean.reserve(line.size());
  bool coloured = false;
  while (!line.empty()) {
    const auto special = std::ranges::find_if(line, [](char c) { return c < ' ' || c > '~'; });
    const auto plain = static_cast<size_t>(special - line.begin());
    clean += line.substr(0, plain);
    line.remove_prefix(plain);
    if (line.empty()) break;

    const size_t length = line[0] == kEscape ? EscapeLength(line) : Utf8Length(line);
    const std::string_view unit = line.substr(0, std::max<size_t>(length, 1));
    if (length == 0) {
      clean += "\xEF\xBF\xBD";
    } else if (colour == Colour::kKeep && SetsColour(unit)) {
      clean += unit;
      coloured = true;
    } else if (unit == "\t" || !IsControl(unit)) {
      clean += unit;
    }
    line.remove_prefix(unit.size());
  }
  if (coloured) clean += "\x1b[0m";
  return clean;
}

std::string_view WholeCharacters(std::string_view text) {
  for (size_t back = 1; back <= std::min<size_t>(3, text.size()); ++back) {
    const auto byte = static_cast<unsigned char>(text[text.size() - back]);
    if ((byte & 0xC0) == 0x80) continue;
    const bool cut = byte >= 0xC2 && Utf8Length(text.substr(text.size() - back)) == 0;
    return cut ? text.substr(0, text.size() - back) : text;
  }
  return text;
}

}  // namespace muster

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"

namespace muster {

// ASCII only.
std::string Lower(std::string_view text);
std::string Upper(std::string_view text);
std::string_view Trim(std::string_view text);
// Keeps empty parts. The parts point into `text`.
std::vector<std::string_view> Split(std::string_view text, char separator);

std::string ReplaceAll(std::string text, std::string_view from, std::string_view to);

template <typename Range>
std::string Join(const Range& parts, std::string_view separator) {
  std::string joined;
  bool first = true;
  for (const auto& part : parts) {
    if (!first) joined += separator;
    joined += part;
    first = false;
  }
  return joined;
}

// Decimal digits and nothing else.
std::optional<uint64_t> ParseDigits(std::string_view text);
// "1 node", "2 nodes", "2 processes".
std::string Count(uint64_t count, std::string_view noun);
std::string Hex(std::string_view bytes);
std::string Base64(std::string_view bytes);

// The candidate that `word` is most likely a slip for, if any is close.
std::optional<std::string> Closest(std::string_view word, std::span<const std::string> candidates);
// "did you mean 'x'?", or else `otherwise`.
std::string DidYouMean(std::string_view word, std::span<const std::string> candidates, std::string otherwise);

// The length of the valid UTF-8 character that starts `text`, or 0.
size_t Utf8Length(std::string_view text);
bool IsUtf8(std::string_view text);
// Whether this one valid UTF-8 character steers a terminal instead of showing.
bool IsControl(std::string_view character);
// One line that is safe on a terminal: control characters and invalid bytes become \xNN.
std::string Printable(std::string_view text);
// Printable, cut to a sensible length and put in single quotes: for users' text in messages.
std::string Quoted(std::string_view text);
// In characters.
size_t Width(std::string_view text);
// At most `width` characters, the last being an ellipsis if some were cut.
std::string Shorten(std::string_view text, size_t width);

// A text file's content with LF line ends and no byte order mark; UTF-16 becomes UTF-8.
Result<std::string> NormalizeTextFile(std::string_view bytes);

// One word for a POSIX shell, quoted only if it must be.
std::string ShellQuote(std::string_view word);
// Splits at white space, honouring quotes, backslashes and a # that starts a word. Expands nothing.
Result<std::vector<std::string>> SplitWords(std::string_view line);

}  // namespace muster

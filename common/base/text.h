// String helpers: splitting and joining, UTF-8, safe display on a terminal, and shell quoting.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"

namespace muster {

// Lower and Upper change only ASCII letters.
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

// Returns nullopt unless `text` is all decimal digits and fits in 64 bits.
std::optional<uint64_t> ParseDigits(std::string_view text);
// A number with its noun: "1 node", "2 nodes", "2 processes".
std::string Count(uint64_t count, std::string_view noun);
std::string Hex(std::string_view bytes);
// The bytes that Hex has turned into `digits`.
std::string FromHex(std::string_view digits);
std::string Base64(std::string_view bytes);

// The candidate of which `word` is most likely a misspelling, if any is close. Ignores case.
std::optional<std::string> Closest(std::string_view word, std::span<const std::string> candidates);
// A hint for an error: "did you mean 'x'?" if Closest finds a candidate, else `otherwise`.
std::string DidYouMean(std::string_view word, std::span<const std::string> candidates, std::string otherwise);

// The length in bytes of the UTF-8 character that starts `text`. 0 if `text` is empty or starts with invalid
// UTF-8.
size_t Utf8Length(std::string_view text);
bool IsUtf8(std::string_view text);
// Whether `character`, which must be one valid UTF-8 character, is a control character (C0, C1 or DEL).
bool IsControl(std::string_view character);
// `text` as one line that is safe on a terminal: a newline becomes \n, and other control characters and
// invalid bytes become \xNN.
std::string Printable(std::string_view text);
// Printable(text), cut to 200 characters and put in single quotes. For users' text in messages.
std::string Quoted(std::string_view text);
// The number of UTF-8 characters in `text`. A double-width character counts as one.
size_t Width(std::string_view text);
// At most `width` characters, the last being an ellipsis if some were cut.
std::string Shorten(std::string_view text, size_t width);

// A text file's content with LF line ends and no byte order mark; UTF-16 becomes UTF-8.
Result<std::string> NormalizeTextFile(std::string_view bytes);

// `word` as one word for a POSIX shell, quoted only if it must be.
std::string ShellQuote(std::string_view word);
// Splits at white space, honouring quotes, backslashes and a # that starts a word. Expands nothing.
Result<std::vector<std::string>> SplitWords(std::string_view line);

}  // namespace muster

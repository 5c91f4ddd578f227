// Turns the raw bytes that a process wrote into lines that are safe to show.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace muster {

// Splits a stream of bytes into lines. Text after a carriage return replaces the line, so a progress bar
// leaves only its last state.
class LineAssembler {
 public:
  // A longer line is split, at a UTF-8 character boundary.
  static constexpr size_t kMaxLineBytes = size_t{1} << 20;

  // Calls `on_line` for each line that `bytes` completes, without its line end.
  void Feed(std::string_view bytes, const std::function<void(std::string_view)>& on_line);
  // The line so far, which may end inside a character.
  [[nodiscard]] const std::string& unfinished() const { return line_; }

  // Whether the unfinished line is being redrawn with carriage returns, like a progress bar.
  [[nodiscard]] bool is_bar() const { return is_bar_; }

 private:
  std::string line_;
  bool returned_ = false;
  bool is_bar_ = false;
};

enum class Colour { kDrop, kKeep };

// Returns `line` as valid UTF-8, without escape sequences and without control characters other than tab. With
// Colour::kKeep, the sequences that set colours stay.
std::string CleanLine(std::string_view line, Colour colour);
// Returns `text` without an incomplete UTF-8 character at its end.
std::string_view WholeCharacters(std::string_view text);

}  // namespace muster

// From the bytes that a process wrote to the lines that a person reads.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace muster {

// Text after a carriage return replaces the line, so a progress bar leaves only its last state.
class LineAssembler {
 public:
  // A longer line is broken, between characters.
  static constexpr size_t kMaxLineBytes = size_t{1} << 20;

  // Calls `on_line` for each line that `bytes` completes, without its line end.
  void Feed(std::string_view bytes, const std::function<void(std::string_view)>& on_line);
  // The line so far, which may end inside a character.
  [[nodiscard]] const std::string& unfinished() const { return line_; }
  // What would bring a new one to the same point.
  [[nodiscard]] std::string Saved() const { return line_ + (returned_ ? "\r" : ""); }
  // Whether the unfinished line is being redrawn.
  [[nodiscard]] bool is_bar() const { return is_bar_; }

 private:
  std::string line_;
  bool returned_ = false;
  bool is_bar_ = false;
};

enum class Colour { kDrop, kKeep };

// Valid UTF-8 with no control character but tab and no escape sequence but, if kept, those for colour.
std::string CleanLine(std::string_view line, Colour colour);
// `text` less a last character whose remaining bytes have yet to come.
std::string_view WholeCharacters(std::string_view text);

}  // namespace muster

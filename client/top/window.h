// The terminal of `muster top`, through curses. Destroying the Window restores the terminal.
#pragma once

#include <memory>
#include <optional>

#include "client/top/canvas.h"
#include "client/top/keys.h"

struct screen;

namespace muster::top {

class Window {
 public:
  static Result<std::unique_ptr<Window>> Open(bool colour);
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;
  ~Window();

  // Returns the terminal's current size, and resizes curses's screen to match.
  [[nodiscard]] Size Measure();
  void Show(const Lines& lines);
  // Gives the terminal back as it was, until the next Show.
  void Suspend();
  // The next key that was typed, if any. Does not block.
  std::optional<Key> TakeKey();

 private:
  Window(screen* terminal, bool colour) : terminal_(terminal), colour_(colour) {}

  screen* terminal_;
  bool colour_;
};

// The size of the terminal on stdout, else from LINES and COLUMNS, else 24 rows by 80 columns.
Size SizeOfOutput();

}  // namespace muster::top

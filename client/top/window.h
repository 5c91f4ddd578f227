// The terminal, through curses. It is as it was once this is gone.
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

  // It follows the terminal's.
  [[nodiscard]] Size Measure();
  void Show(const Lines& lines);
  // Without waiting.
  std::optional<Key> TakeKey();

 private:
  Window(screen* terminal, bool colour) : terminal_(terminal), colour_(colour) {}

  screen* terminal_;
  bool colour_;
};

// The terminal's, else from LINES and COLUMNS, else 24 by 80.
Size SizeOfOutput();

}  // namespace muster::top

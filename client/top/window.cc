#include "client/top/window.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <climits>
#include <cwchar>
#include <cwctype>

#include "common/base/text.h"
#include "common/os/process.h"

#define NCURSES_NOMACROS
#define NCURSES_WIDECHAR 1
#include <curses.h>

namespace muster::top {
namespace {

constexpr std::array<std::pair<Tone, short>, 5> kColours = {{{Tone::kGood, COLOR_GREEN},
                                                             {Tone::kWarn, COLOR_YELLOW},
                                                             {Tone::kBad, COLOR_RED},
                                                             {Tone::kOdd, COLOR_MAGENTA},
                                                             {Tone::kLive, COLOR_CYAN}}};

std::optional<Key> ToKey(bool is_function, wint_t code) {
  using Kind = Key::Kind;
  static const std::map<std::pair<bool, wint_t>, Kind> kinds = {
      {{true, KEY_UP}, Kind::kUp},        {{true, KEY_DOWN}, Kind::kDown},
      {{true, KEY_LEFT}, Kind::kLeft},    {{true, KEY_RIGHT}, Kind::kRight},
      {{true, KEY_PPAGE}, Kind::kPageUp}, {{true, KEY_NPAGE}, Kind::kPageDown},
      {{true, KEY_HOME}, Kind::kHome},    {{true, KEY_END}, Kind::kEnd},
      {{true, KEY_ENTER}, Kind::kEnter},  {{true, KEY_BACKSPACE}, Kind::kErase},
      {{false, '\n'}, Kind::kEnter},      {{false, '\t'}, Kind::kTab},
      {{false, '\033'}, Kind::kEscape},   {{false, '\b'}, Kind::kErase},
      {{false, '\177'}, Kind::kErase}};
  if (const auto kind = kinds.find({is_function, code}); kind != kinds.end()) return Key{kind->second};
  if (is_function || std::iswprint(code) == 0) return std::nullopt;
  std::string text(MB_LEN_MAX, '\0');
  std::mbstate_t state{};
  text.resize(std::min(std::wcrtomb(text.data(), static_cast<wchar_t>(code), &state), text.size()));
  return IsUtf8(text) ? std::optional(Key{Kind::kText, text}) : std::nullopt;
}

}  // namespace

Result<std::unique_ptr<Window>> Window::Open(bool colour) {
  SCREEN* terminal = newterm(nullptr, stdout, stdin);
  // A server seldom knows the newest terminals, which all do what this one does.
  if (terminal == nullptr) terminal = newterm("xterm-256color", stdout, stdin);
  if (terminal == nullptr)
    return Invalid("this host has no description of the terminal " + Quoted(GetEnv("TERM")),
                   "install ncurses-base, or use --once");
  cbreak();
  noecho();
  keypad(stdscr, true);
  nodelay(stdscr, true);
  set_escdelay(25);
  curs_set(0);
  colour = colour && has_colors() && start_color() == OK && use_default_colors() == OK;
  for (const auto& [tone, ink] : kColours) {
    if (colour) init_pair(static_cast<short>(tone), ink, -1);
  }
  return std::unique_ptr<Window>(new Window(terminal, colour));
}

Window::~Window() {
  endwin();
  delscreen(terminal_);
}

void Window::Suspend() {
  set_term(terminal_);
  endwin();
}

Size Window::Measure() {
  set_term(terminal_);
  const Size size = SizeOfOutput();
  if (is_term_resized(size.rows, size.columns)) resizeterm(size.rows, size.columns);
  return size;
}

void Window::Show(const Lines& lines) {
  set_term(terminal_);
  werase(stdscr);
  int row = 0;
  for (const Line& line : lines) {
    wmove(stdscr, row++, 0);
    for (const Span& span : line.spans) {
      const bool is_coloured = colour_ && span.tone > Tone::kDim && !line.inverse;
      attr_t look = line.inverse ? A_REVERSE : A_NORMAL;
      if (span.tone == Tone::kBold || (span.tone == Tone::kBad && !is_coloured)) look |= A_BOLD;
      if (span.tone == Tone::kDim && !line.inverse) look |= A_DIM;
      wattr_set(stdscr, look, is_coloured ? static_cast<short>(span.tone) : short{0}, nullptr);
      waddstr(stdscr, span.text.c_str());
    }
  }
  wrefresh(stdscr);
}

std::optional<Key> Window::TakeKey() {
  set_term(terminal_);
  wint_t code = 0;
  for (int got = wget_wch(stdscr, &code); got != ERR; got = wget_wch(stdscr, &code)) {
    if (auto key = ToKey(got == KEY_CODE_YES, code)) return key;
  }
  return std::nullopt;
}

Size SizeOfOutput() {
  winsize window{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_row > 0 && window.ws_col > 0)
    return {window.ws_row, window.ws_col};
  const auto given = [](const char* name, uint64_t otherwise) {
    return static_cast<int>(std::clamp<uint64_t>(ParseDigits(GetEnv(name)).value_or(otherwise), 2, 10'000));
  };
  return {given("LINES", 24), given("COLUMNS", 80)};
}

}  // namespace muster::top

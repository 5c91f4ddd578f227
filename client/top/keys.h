// What each key does in `muster top`.
#pragma once

#include "client/top/model.h"

namespace muster::top {

struct Key {
  enum class Kind {
    kText,
    kUp,
    kDown,
    kLeft,
    kRight,
    kPageUp,
    kPageDown,
    kHome,
    kEnd,
    kEnter,
    kEscape,
    kTab,
    kErase
  };

  Kind kind = Kind::kText;
  // For kText: the one UTF-8 character typed.
  std::string text = {};
};

enum class Outcome { kStay, kAct, kShell, kQuit };

// Applies `key` to `state`. kAct means that the user has confirmed `state.action`, which the caller must
// perform. kShell asks for a shell in `state.shell_job`. PgUp and PgDn move by `page_rows`.
Outcome OnKey(State& state, const Key& key, int page_rows);

}  // namespace muster::top

// What each key does.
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
  // One character.
  std::string text = {};
};

enum class Outcome { kStay, kAct, kQuit };

// With kAct, the user has confirmed State.action.
Outcome OnKey(State& state, const Key& key, int page_rows);

}  // namespace muster::top

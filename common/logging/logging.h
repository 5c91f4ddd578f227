// A daemon's own log, on stderr. Thread-safe.
#pragma once

#include <string_view>

#include "common/base/format.h"

namespace muster::log {

enum class Level { kInfo, kWarning, kError };

// Messages below this level are dropped from now on.
void SetLeastLevel(Level level);
// Logs `text` as one line, with control characters escaped.
void Write(Level level, std::string_view text);

template <typename... Args>
void Info(fmt::format_string<const Args&...> pattern, const Args&... args) {
  Write(Level::kInfo, Format(pattern, args...));
}

template <typename... Args>
void Warn(fmt::format_string<const Args&...> pattern, const Args&... args) {
  Write(Level::kWarning, Format(pattern, args...));
}

// Logs and exits with status 1 at once, without running destructors.
[[noreturn]] void Fatal(std::string_view text);

}  // namespace muster::log

#pragma once

#include <cstdint>

#include "common/base/result.h"

namespace muster::jobspec {

// A moment as Slurm's users write it: "now+2hours", "16:00", "tomorrow", "2026-01-31T14:05".
struct Moment {
  bool is_relative;
  // From now, or since 1970.
  int64_t seconds;
};

// In the local time zone. A time of day that is over means tomorrow's.
Result<Moment> ParseMoment(std::string_view text, int64_t now_seconds);

}  // namespace muster::jobspec

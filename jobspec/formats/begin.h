// Parses points in time as Slurm's users write them, as for --begin.
#pragma once

#include <cstdint>

#include "common/base/result.h"

namespace muster::jobspec {

// A point in time such as "now+2hours", "16:00", "tomorrow" or "2026-01-31T14:05".
struct Moment {
  bool is_relative;
  // Seconds from now if `is_relative`, else seconds since 1970.
  int64_t seconds;
};

// Uses the local time zone unless `text` has an offset. A time of day that has passed means tomorrow at that
// time. `now_seconds` counts from 1970.
Result<Moment> ParseMoment(std::string_view text, int64_t now_seconds);

}  // namespace muster::jobspec

// Parses and formats numbers, sizes, durations and signals as people write them. A parse error quotes the
// text; the caller adds where the text came from, with Error::At.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/result.h"

namespace muster {

using Millis = std::chrono::milliseconds;

Result<int64_t> ParseInteger(std::string_view text, int64_t min, int64_t max);
// A finite number, such as 0.1 or 1e-3.
Result<double> ParseNumber(std::string_view text);
// Accepts true, yes, on, 1 and false, no, off, 0, in any case.
Result<bool> ParseBool(std::string_view text);

// A size such as "16G", "16Gi", "16gb" or "1.5 GiB", rounded up to whole MiB. All units are powers of 1024. A
// bare number is MiB.
Result<uint64_t> ParseMebibytes(std::string_view text);
std::string FormatMebibytes(uint64_t mib);
// "12 B", "3.4 MiB".
std::string FormatBytes(uint64_t bytes);

// "90s", "2h30m", "500ms", or Slurm's M:S, H:M:S, D-H, D-H:M and D-H:M:S. `bare` is the unit of a number that
// has none. More than 3650 days is an error.
Result<Millis> ParseDuration(std::string_view text, Millis bare = std::chrono::seconds(1));
// Shows at most the two largest units: "2h30m", "45s".
std::string FormatDuration(Millis duration);

// The number of a signal written as "TERM", "sigterm" or "15".
Result<int> ParseSignal(std::string_view text);
// "SIGTERM", or "signal 40" for a signal without a name.
std::string SignalName(int number);

}  // namespace muster

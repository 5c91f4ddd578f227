// Numbers, sizes, durations and signals as people write them. Errors name the text but not its place.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/result.h"

namespace muster {

using Millis = std::chrono::milliseconds;

Result<int64_t> ParseInteger(std::string_view text, int64_t min, int64_t max);
// Finite, as in 0.1 or 1e-3.
Result<double> ParseNumber(std::string_view text);
Result<bool> ParseBool(std::string_view text);

// "16G", "16Gi", "16gb", "1.5 GiB": all powers of 1024, rounded up. A bare number is MiB.
Result<uint64_t> ParseMebibytes(std::string_view text);
std::string FormatMebibytes(uint64_t mib);
// "12 B", "3.4 MiB".
std::string FormatBytes(uint64_t bytes);

// "90s", "2h30m", "500ms", or Slurm's M:S, H:M:S, D-H, D-H:M and D-H:M:S. A bare number counts `bare`.
// At most ten years.
Result<Millis> ParseDuration(std::string_view text, Millis bare = std::chrono::seconds(1));
// The two largest units: "2h30m", "45s".
std::string FormatDuration(Millis duration);

// "TERM", "sigterm" or "15".
Result<int> ParseSignal(std::string_view text);
std::string SignalName(int number);

}  // namespace muster

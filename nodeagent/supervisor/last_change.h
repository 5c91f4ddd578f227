#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace muster::supervisor {

// The newest time among the entries of a directory, in microseconds. Absent if it has none, or if its file
// server does not answer within a second.
std::optional<int64_t> LastChange(const std::string& dir);

}  // namespace muster::supervisor

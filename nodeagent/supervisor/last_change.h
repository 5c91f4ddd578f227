// Finds when a directory's entries last changed, without hanging on a dead file server.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace muster::supervisor {

// The newest mtime among the entries of `dir`, in microseconds since 1970. Nullopt if `dir` has no entries,
// or cannot be read within a second.
std::optional<int64_t> LastChange(const std::string& dir);

}  // namespace muster::supervisor

#pragma once

#include <cstdint>
#include <string>

namespace muster::sim {

// Runs one seed, and returns a digest of its events. Throws a Violation if an invariant does not hold. The
// scheduler's logs and blobs go to `dir`, which must not exist and is removed again.
size_t Simulate(uint64_t seed, const std::string& dir, bool trace);

}  // namespace muster::sim

#pragma once

#include <cstddef>
#include <cstdint>

namespace muster::sim {

// Runs users and faults against a cluster, then lets it come to rest. Returns a digest of what was stored,
// or throws a Violation.
size_t Simulate(uint64_t seed, bool trace);

}  // namespace muster::sim

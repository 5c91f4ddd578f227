// What clients, the scheduler and supervisors agree on about a step's input and output.
#pragma once

#include <cstddef>

namespace muster {

// The most bytes in one direction of an exchange. That fits in a packet on a Unix socket with the usual
// buffer.
inline constexpr size_t kMaxExchangeBytes = size_t{192} << 10;

}  // namespace muster

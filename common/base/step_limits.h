// What clients, the scheduler and supervisors agree on about a step's input and output.
#pragma once

#include <cstddef>

namespace muster {

// The most bytes in one direction of an exchange. That fits in a packet on a Unix socket with the usual
// buffer.
inline constexpr size_t kMaxExchangeBytes = size_t{192} << 10;

// How many exchanges of input, and how many of output, a client has under way for a busy stream.
inline constexpr size_t kExchangesAtOnce = 4;

}  // namespace muster

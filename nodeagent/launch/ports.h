// Reserves TCP ports for replicas.
#pragma once

#include <cstdint>
#include <string_view>

#include "common/os/files.h"

namespace muster::agent {

// Both ends are included. The default lies below Linux's ephemeral ports, which any outgoing connection may
// take at any time.
struct PortRange {
  uint16_t first = 20000;
  uint16_t last = 28999;

  // The port that other nodes' LinkProbes connect to, and that no job gets. 0 if the range has under 100
  // ports.
  [[nodiscard]] uint16_t probe() const { return last - first >= 99 ? last : 0; }
};

// Parses "FIRST-LAST", such as "20000-28999".
Result<PortRange> ParsePortRange(std::string_view text);

struct Port {
  uint16_t number = 0;
  // While this is open, no agent on the machine gives the port out again.
  Fd reservation;
};

// Gives out ports round-robin, so that a restarted job does not get the port that ranks of its last attempt
// may still use.
class Ports {
 public:
  Ports(PortRange range, uint64_t seed) : range_(range), cursor_(seed) {}

  Result<Port> Reserve();

 private:
  PortRange range_;
  uint64_t cursor_;
};

}  // namespace muster::agent

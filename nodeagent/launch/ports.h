#pragma once

#include <cstdint>
#include <string_view>

#include "common/os/files.h"

namespace muster::agent {

// Below Linux's ephemeral ports, one of which any connection may take at any time.
struct PortRange {
  uint16_t first = 20000;
  uint16_t last = 28999;

  // For tests of links. It is never given out; 0 if none can be spared.
  [[nodiscard]] uint16_t probe() const { return last - first >= 99 ? last : 0; }
};

// "20000-28999".
Result<PortRange> ParsePortRange(std::string_view text);

struct Port {
  uint16_t number = 0;
  // While this is open, no agent on the machine gives the port out again.
  Fd reservation;
};

// Goes round the range, so that a restarted job does not meet the ranks of its last attempt.
class Ports {
 public:
  Ports(PortRange range, uint64_t seed) : range_(range), cursor_(seed) {}

  Result<Port> Reserve();

 private:
  PortRange range_;
  uint64_t cursor_;
};

}  // namespace muster::agent
